package transport

import (
	"bytes"
	"io"
	"math"
	"net"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/vmihailenco/msgpack/v5"

	"berth.dev/berth/api"
)

func sampleMessage() *LeaderMessage {
	return &LeaderMessage{Renewed: math.MaxUint64, Assignments: &Assignments{
		Revision: 1 << 40, Full: true, Removed: []uint64{1, 300, 70000},
		Templates: []Template{{Workload: "web", Spec: []byte("{}"), Secrets: map[string]map[string][]byte{"db": {"url": []byte("x")}}}},
		Tasks:     []Assignment{{ID: 7, Index: -1, GraceSeconds: new(int64(-40000)), Gang: &Gang{Peers: []string{"a", "b"}}}},
	}}
}

func TestChannelCarriesMessagesAndThenEnds(t *testing.T) {
	a, b := net.Pipe()
	leader, node := NewChannel[NodeMessage, LeaderMessage](a), NewChannel[LeaderMessage, NodeMessage](b)
	large := &LeaderMessage{Assignments: &Assignments{Templates: []Template{{Spec: bytes.Repeat([]byte("x"), 3*sendStep)}}}}
	sent := []*LeaderMessage{sampleMessage(), {}, large, {Logs: &LogRequest{Options: api.LogOptions{Follow: true}}}}
	go func() {
		defer leader.Close()
		for _, m := range sent {
			if err := leader.Send(m); err != nil {
				t.Error(err)
			}
		}
	}()
	// All are read before any is compared, in case one still pointed into a buffer.
	var got []*LeaderMessage
	for range sent {
		got = append(got, must(node.Recv()))
	}
	if diff := cmp.Diff(sent, got, cmp.Comparer(bytes.Equal)); diff != "" {
		t.Error(diff)
	}
	_, err := node.Recv()
	wantRefusal(t, err, io.EOF)
}

func TestFramesOutsideTheLimitsAreRefused(t *testing.T) {
	_, err := readFrame[NodeMessage](bytes.NewReader([]byte{1, 0, 0, 1}), MaxFrame)
	wantError(t, err, "over the limit")
	_, err = readFrame[NodeMessage](bytes.NewReader([]byte{0, 0, 0, 9, 0x80}), MaxFrame)
	wantRefusal(t, err, io.ErrUnexpectedEOF)
	wantError(t, writeFrame(nil, &NodeMessage{Facts: make([]byte, MaxFrame)}), "over the limit")
}

var badMessages = map[string]string{
	"":                              "declares more",
	"\x81\xa1t\xdd\x7f\xff\xff\xff": "declares more",
	"\x81\xa1f\xc6\x7f\xff\xff\xff": "declares more",
	"\xdf\x00\x0f\xff\xff":          "declares more",
	"\x81\xa1t\xdd\x00":             "declares more",
	"\x80\x80":                      "follow its end",
	"\xd4\x00\x00":                  "unsupported type",
	"\xc1":                          "unsupported type",
	"\x81\xa1z" + strings.Repeat("\x91", maxDepth) + "\x00": "nested",
}

func TestDecodeChecksBeforeItAllocates(t *testing.T) {
	for data, want := range badMessages {
		_, err := Decode[NodeMessage]([]byte(data))
		wantError(t, err, want)
	}
	_, err := Decode[NodeMessage]([]byte("\x81\xa1t\xdd\x00\x10\x00\x00" + strings.Repeat("\xc0", 1<<20)))
	wantError(t, err, "elements")
}

func TestWalkAcceptsEveryWidthOfEveryType(t *testing.T) {
	values := []any{nil, true, false, float32(1), 1.5, int8(1), int16(1), int32(1), int64(1), uint8(1), uint16(1), uint32(1), uint64(1), -1}
	for _, size := range []int{0, 15, 16, 31, 32, 255, 256, 65535, 65536} {
		entries := map[int]bool{}
		for i := range size {
			entries[i] = true
		}
		values = append(values, strings.Repeat("x", size), make([]byte, size), make([]bool, size), entries)
	}
	for _, value := range values {
		data := must(msgpack.Marshal(value))
		if err := walk(data); err != nil {
			t.Errorf("%T in %d bytes: %v", value, len(data), err)
		}
		if walk(data[:len(data)-1]) == nil {
			t.Errorf("%T in %d bytes passes without its last", value, len(data))
		}
	}
}

// FuzzDecode checks that the walk and the library agree on where a value ends, and that nothing panics.
func FuzzDecode(f *testing.F) {
	f.Add(must(msgpack.Marshal(sampleMessage())))
	f.Add(must(msgpack.Marshal(&NodeMessage{Renewal: &Renewal{Load: new(0.5)}, Reports: []Report{{State: api.TaskState{Outcome: &api.Outcome{}}}}})))
	f.Add(must(msgpack.Marshal(&hello{Enrolment: &enrolment{Name: "n"}})))
	for data := range badMessages {
		f.Add([]byte(data))
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		if walk(data) != nil {
			return
		}
		rest := bytes.NewReader(data)
		if err := msgpack.NewDecoder(rest).Skip(); err != nil || rest.Len() > 0 {
			t.Errorf("the walk passed it, but the library leaves %d bytes: %v", rest.Len(), err)
		}
		_, _ = Decode[NodeMessage](data)
		_, _ = Decode[LeaderMessage](data)
		_, _ = Decode[hello](data)
	})
}
