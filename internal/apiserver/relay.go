package apiserver

import (
	"bufio"
	"bytes"
	"io"
	"math"
	"net/http"
	"net/http/httputil"
	"time"
)

// Relay answers r through a proxy to another server, and gives lists and watches the ends that they have there.
//
// A reader who stalls is cut off, and so holds no room on the connection that others share. A watch that loses
// the other server ends after a whole event: given a broken stream, client-go would list again and not resume.
func Relay(proxy httputil.ReverseProxy, w http.ResponseWriter, r *http.Request) {
	switch t, _ := parseTarget(r, r.URL.Query()); t.verb {
	case verbWatch:
		proxy.ModifyResponse = func(response *http.Response) error {
			if response.StatusCode == http.StatusOK {
				response.Body = newWholeLines(response.Body)
			}
			return nil
		}
		fallthrough
	case verbList:
		w = impatientWriter{w}
	}
	proxy.ServeHTTP(w, r)
}

// wholeLines reads up to the last line end that comes before any error.
type wholeLines struct {
	io.Closer
	lines  *bufio.Scanner
	unread []byte
}

func newWholeLines(body io.ReadCloser) *wholeLines {
	lines := bufio.NewScanner(body)
	lines.Buffer(make([]byte, 16<<10), math.MaxInt) // a line is one object, and those have a limit
	lines.Split(func(data []byte, _ bool) (int, []byte, error) {
		if end := bytes.LastIndexByte(data, '\n') + 1; end > 0 {
			return end, data[:end], nil
		}
		return 0, nil, nil
	})
	return &wholeLines{Closer: body, lines: lines}
}

func (l *wholeLines) Read(into []byte) (int, error) {
	if len(l.unread) == 0 {
		if !l.lines.Scan() {
			return 0, io.EOF
		}
		l.unread = l.lines.Bytes()
	}
	n := copy(into, l.unread)
	l.unread = l.unread[n:]
	return n, nil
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
