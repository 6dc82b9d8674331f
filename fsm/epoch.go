package fsm

import "time"

func (v *View) Epoch() uint64 { return v.revision >> 21 }

func (f *FSM) BeginEpoch(now time.Time) {
	d := f.View().draft()
	d.revision = uint64(now.Unix()) << 21
	f.reset(new(d.View))
}
