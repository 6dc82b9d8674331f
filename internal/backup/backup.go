// Package backup owns the file that holds a cluster's whole state: a line with the format, a line
// of JSON, the state's snapshot, and the SHA-256 of all that. Secrets in it stay sealed.
package backup

import (
	"bytes"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json/v2"
	"fmt"
	"io"
	"strconv"
	"time"

	"berth.dev/berth/fsm"
	"berth.dev/berth/internal/durable"
)

const (
	// Format rises when an older release could misread a backup.
	Format = 1
	magic  = "berth-backup "
)

// Header is what a backup holds beside the state.
type Header struct {
	// Authority is the fingerprint of the CA, which tells one cluster secret from another.
	Authority string    `json:"authority"`
	Time      time.Time `json:"time"`
	// Term is Raft's, so that terms keep rising after a restore.
	Term uint64 `json:"term"`
}

// Backup has been checked from end to end.
type Backup struct {
	Header
	State    *fsm.FSM
	Checksum string
}

// Write streams a backup of the view.
func Write(w io.Writer, header Header, view *fsm.View) error {
	line, err := json.Marshal(header)
	if err != nil {
		return err
	}
	sum := sha256.New()
	summed := io.MultiWriter(w, sum)
	if _, err := fmt.Fprintf(summed, "%s%d\n%s\n", magic, Format, line); err != nil {
		return err
	}
	if err := view.WriteSnapshot(summed); err != nil {
		return err
	}
	_, err = w.Write(sum.Sum(nil))
	return err
}

// Begins reports whether r starts as a backup does, of any format. One that was cut short, even to nothing, counts.
func Begins(r io.Reader) (bool, error) {
	start, err := io.ReadAll(io.LimitReader(r, int64(len(magic))))
	return bytes.HasPrefix([]byte(magic), start), err
}

// Read decodes nothing before the checksum has matched. Its errors call the data by name.
func Read(name string, data []byte) (*Backup, error) {
	first, _, _ := bytes.Cut(data, []byte("\n"))
	digits, ours := bytes.CutPrefix(first, []byte(magic))
	format, err := strconv.Atoi(string(digits))
	switch {
	case !ours || err != nil || format < 1:
		return nil, fmt.Errorf("%s is not a berth backup, or its first line is damaged", name)
	case format > Format:
		return nil, durable.NewerFormat(name, format, Format)
	}
	end := max(0, len(data)-sha256.Size)
	if sum := sha256.Sum256(data[:end]); end <= len(first) || !bytes.Equal(sum[:], data[end:]) {
		return nil, durable.Damaged(name, "its checksum does not match, so it was changed or cut short")
	}
	b := &Backup{State: fsm.New(), Checksum: hex.EncodeToString(data[end:])}
	line, snapshot, _ := bytes.Cut(data[len(first)+1:end], []byte("\n"))
	if err = json.Unmarshal(line, &b.Header); err == nil {
		err = b.State.Restore(bytes.NewReader(snapshot))
	}
	if err != nil {
		return nil, fmt.Errorf("%s: %w", name, err)
	}
	if b.State.View().ClusterID() == "" {
		return nil, fmt.Errorf("%s holds no cluster", name)
	}
	return b, nil
}
