package main

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync/atomic"
	"syscall"
)

// etcd runs three members with default timing, used through the JSON gateway.
type etcd struct {
	procs  *processes
	api    *httpAPI
	urls   []string
	leader int // as of startStore
	writes atomic.Int64
}

func etcdName(member int) string { return fmt.Sprintf("etcd%d", member) }

func (e *etcd) startStore(ctx context.Context) error {
	ports, err := freePorts(6)
	if err != nil {
		return err
	}
	var peers, members []string
	for i := range 3 {
		e.urls = append(e.urls, "http://"+loopback(ports[i]))
		peers = append(peers, "http://"+loopback(ports[3+i]))
		members = append(members, etcdName(i)+"="+peers[i])
	}
	for i := range 3 {
		err := e.procs.spawn(etcdName(i), "etcd",
			"--name="+etcdName(i), "--data-dir="+etcdName(i), "--logger=zap", "--log-level=warn",
			"--listen-client-urls="+e.urls[i], "--advertise-client-urls="+e.urls[i],
			"--listen-peer-urls="+peers[i], "--initial-advertise-peer-urls="+peers[i],
			"--initial-cluster="+strings.Join(members, ","))
		if err != nil {
			return err
		}
	}
	return retry(ctx, func(ctx context.Context) (err error) {
		if e.leader, err = e.findLeader(ctx); err != nil {
			return err
		}
		return parallel(2, 1, func(int) error { return e.Write(ctx) }) // both followers
	})
}

func (e *etcd) findLeader(ctx context.Context) (int, error) {
	for i, url := range e.urls {
		var status struct {
			Leader string
			Header struct {
				Member string `json:"member_id"`
			}
		}
		if err := e.api.do(ctx, "POST", url+"/v3/maintenance/status", object{}, &status); err != nil {
			return 0, err
		}
		if status.Leader == status.Header.Member {
			return i, nil
		}
	}
	return 0, errors.New("etcd has no leader")
}

func (e *etcd) Write(ctx context.Context) error {
	n := int(e.writes.Add(1))
	follower := e.urls[(e.leader+1+n%2)%3]
	return e.api.do(ctx, "POST", follower+"/v3/kv/put", object{"key": []byte("probe"), "value": fmt.Append(nil, n)}, nil)
}

func (e *etcd) SignalLeader(ctx context.Context, signal syscall.Signal) error {
	leader, err := e.findLeader(ctx)
	if err == nil {
		e.procs.signal(etcdName(leader), signal)
	}
	return err
}

func (e *etcd) RSS(ctx context.Context) (map[string]float64, error) {
	leader, err := e.findLeader(ctx)
	return e.procs.rss(etcdName(leader)), err
}
