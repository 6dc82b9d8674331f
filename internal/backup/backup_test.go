package backup

import (
	"bytes"
	"strings"
	"testing"

	"berth.dev/berth/fsm"
)

func sample(t testing.TB) []byte {
	state := fsm.New()
	state.ApplyLocal(&fsm.Command{Bootstrap: &fsm.Bootstrap{ClusterID: "c1"}})
	var data bytes.Buffer
	if err := Write(&data, Header{Authority: "ca", Term: 7}, state.View()); err != nil {
		t.Fatal(err)
	}
	return data.Bytes()
}

func TestOnlyAWholeBackupIsRead(t *testing.T) {
	whole := sample(t)
	if b, err := Read("file", whole); err != nil || b.Authority != "ca" || b.Term != 7 || b.State.View().ClusterID() != "c1" {
		t.Fatal(b, err)
	}
	for at := range whole {
		flipped := bytes.Clone(whole)
		flipped[at] ^= 1
		for _, damaged := range [][]byte{flipped, whole[:at], append(bytes.Clone(whole), whole[at])} {
			if _, err := Read("file", damaged); err == nil || !strings.HasPrefix(err.Error(), "file ") || !strings.Contains(err.Error(), "damaged") {
				t.Fatalf("damage at byte %d gives %v", at, err)
			}
		}
	}
	if _, err := Read("file", bytes.Replace(whole, []byte(magic+"1"), []byte(magic+"2"), 1)); err == nil || !strings.Contains(err.Error(), "format 2, from a newer") {
		t.Errorf("a newer format gives %v", err)
	}
}

func FuzzRead(f *testing.F) {
	whole := sample(f)
	f.Add(whole)
	f.Add([]byte(magic + "1\n"))
	f.Fuzz(func(t *testing.T, data []byte) {
		if b, err := Read("file", data); err == nil && b.State.View().ClusterID() != "c1" {
			t.Errorf("it read cluster %q", b.State.View().ClusterID())
		}
	})
}
