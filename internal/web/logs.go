package web

import (
	"io"
	"net/http"

	"berth.dev/berth/api"
)

const logTail = 500

// logs streams a task's output. It breaks the connection if the output is cut short.
func (d *Dashboard) logs(w http.ResponseWriter, r *http.Request) error {
	query := r.URL.Query()
	options := api.LogOptions{Follow: !query.Has("previous"), Previous: query.Has("previous"), TailLines: logTail}
	output, err := d.client.Logs(r.Context(), query.Get("namespace"), query.Get("task"), options)
	if err != nil {
		return err
	}
	defer output.Close()
	w.Header().Set("Content-Type", "text/plain; charset=utf-8")
	out := &flusher{w: w}
	_, _ = out.Write(nil) // sends the header; a failure shows again below
	if _, err := io.Copy(out, output); err != nil {
		panic(http.ErrAbortHandler)
	}
	return nil
}
