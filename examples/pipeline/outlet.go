package main

import (
	"bytes"
	"context"
	"encoding/json/v2"
	"net"
	"net/http"
	"strconv"
	"time"

	"berth.dev/berth/jobsocket"
)

var client = &http.Client{Timeout: 5 * time.Second}

// outlet sends messages to the next stage, wherever that runs now.
type outlet struct {
	socket   *jobsocket.Client
	workload string
	address  string
}

// deliver repeats messages until the stage has taken them. It is false if ctx ends first.
func (o *outlet) deliver(ctx context.Context, messages []int) bool {
	body, _ := json.Marshal(messages) // numbers always encode
	for ; ctx.Err() == nil; pause(ctx) {
		if o.address == "" {
			endpoints, _ := o.socket.Endpoints(ctx, o.workload)
			if len(endpoints) == 0 {
				continue
			}
			o.address = net.JoinHostPort(endpoints[0].Host, strconv.Itoa(endpoints[0].Port))
		}
		// Another workload may have the port by now, so the path names the one that is meant.
		if response, err := client.Post("http://"+o.address+"/"+o.workload, "application/json", bytes.NewReader(body)); err == nil {
			if response.Body.Close(); response.StatusCode == http.StatusOK {
				return true
			}
		}
		o.address = ""
	}
	return false
}

func pause(ctx context.Context) {
	select {
	case <-ctx.Done():
	case <-time.After(10 * time.Millisecond):
	}
}
