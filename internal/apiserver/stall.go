package apiserver

import (
	"net/http"
	"time"
)

// stallLimit is how long a reader may take no bytes before it is cut off.
const stallLimit = 20 * time.Second

// CutOffStalls returns the writer through which to relay another server's answer to r. If that is a list or
// a watch, a reader who stalls is cut off here too, and so holds no room on the connection that others share.
func CutOffStalls(w http.ResponseWriter, r *http.Request) http.ResponseWriter {
	if t, ok := parseTarget(r, r.URL.Query()); ok && (t.verb == verbList || t.verb == verbWatch) {
		return impatientWriter{w}
	}
	return w
}

// impatientWriter has a deadline only while it writes, since HTTP/2 would end a quiet watch at it.
type impatientWriter struct{ http.ResponseWriter }

func (w impatientWriter) Write(data []byte) (int, error) {
	defer w.limit()()
	return w.ResponseWriter.Write(data)
}

// FlushError is for http.ResponseController.
func (w impatientWriter) FlushError() error {
	defer w.limit()()
	return http.NewResponseController(w.ResponseWriter).Flush()
}

func (w impatientWriter) limit() (lift func()) {
	control := http.NewResponseController(w.ResponseWriter)
	_ = control.SetWriteDeadline(time.Now().Add(stallLimit)) // it fails only once the reader has gone
	return func() { _ = control.SetWriteDeadline(time.Time{}) }
}
