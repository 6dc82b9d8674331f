// Package server owns the wiring of one server. It puts the quorum, gossip, the API, the leader's loops
// and perhaps a node behind one port, and sends each request to wherever the leader is.
package server

import (
	"context"
	"encoding/hex"
	"log"
	"net"
	"net/http"
	"sync"
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/hashicorp/raft"

	"berth.dev/berth/fsm"
	"berth.dev/berth/gossip"
	"berth.dev/berth/internal/agent"
	"berth.dev/berth/internal/apiserver"
	"berth.dev/berth/internal/health"
	"berth.dev/berth/internal/server/monitor"
	"berth.dev/berth/internal/server/quorum"
	"berth.dev/berth/transport"
)

// drainTimeout is how long a stopping server waits for the HTTP requests that it has.
const drainTimeout = time.Second

// Config describes a server.
type Config struct {
	Name, DataDir   string
	Secret          *transport.ClusterSecret
	Bind, Advertise string
	Join            []string
	// Expect is how many servers must be present to found a cluster.
	Expect int
	// Node, if set, makes the server a pinned node too. Its name, directory and logger come from the server's.
	Node   *agent.Config
	Logger hclog.Logger
}

type server struct {
	config Config
	id     string
	log    hclog.Logger
	// quietLog is for a library's complaints about connections that broke.
	quietLog *log.Logger

	dir       *quorum.Directory
	state     *fsm.FSM
	port      *transport.Port
	transport *transport.Server
	gossip    *gossip.Pool
	quorum    *quorum.Quorum
	router    *router
	monitor   *monitor.Monitor
	admission admission
	api       http.Handler
	// serving ends when the server has left the quorum.
	serving context.Context
}

// Run serves until ctx ends, and then hands over any leadership. Tasks are left running.
func Run(ctx context.Context, config Config) (err error) {
	s := &server{
		config: config, log: config.Logger, state: fsm.New(),
		quietLog: config.Logger.StandardLogger(&hclog.StandardLoggerOptions{ForceLevel: hclog.Debug}),
	}
	paceCollector()
	s.router = newRouter(s.connect)
	membership := config.Secret.Membership()
	if s.dir, err = quorum.OpenDirectory(config.DataDir, config.Name, hex.EncodeToString(membership.Fingerprint[:])); err != nil {
		return err
	}
	defer s.dir.Close()
	s.id = s.dir.ID()

	s.port, err = transport.Listen(transport.PortConfig{Bind: config.Bind, Advertise: config.Advertise, Join: config.Join, Logger: s.log})
	if err != nil {
		return err
	}
	defer s.port.Close()
	s.transport = transport.NewServer(s.port, transport.ServerConfig{
		Secret: config.Secret, ID: s.id, Name: config.Name, ClusterID: s.dir.ClusterID, Epoch: s.dir.Epoch,
	})

	s.gossip, err = gossip.Start(gossip.Config{
		Port: s.port, Key: membership.GossipKey, Join: config.Join, Known: s.dir.Known(),
		ServerID: s.id, OnChange: s.nodeGossiped, Logger: s.log.Named("gossip"),
	})
	if err != nil {
		return err
	}
	defer s.gossip.Close()

	s.quorum = quorum.New(quorum.Config{
		Directory: s.dir, State: s.state, Expect: config.Expect, Address: s.port.Address(), Logger: s.log,
		Visible: s.visibleServers, Looked: s.gossip.Tried(), Lead: s.lead,
		Dial: func(ctx context.Context, to quorum.Server) (net.Conn, error) {
			return s.transport.DialPeer(ctx, to.Address, to.ID)
		},
		Stream: func() raft.StreamLayer { return s.transport.Raft(s.gossip.ServerAddress) },
	})
	s.monitor = monitor.New(s.state, s.quorum)
	s.api = apiserver.New(apiserver.Config{Metrics: s.monitor, Cluster: s, Secrets: config.Secret, Logger: s.log.Named("api")})
	return s.serve(ctx)
}

// serve stops things in order: the node tells the leader, the leader hands over, and clients are answered to the last.
func (s *server) serve(ctx context.Context) error {
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	serving, stopServing := context.WithCancel(context.WithoutCancel(ctx))
	defer stopServing()
	s.serving = serving

	httpServer, listener := s.newHTTPServer(), s.transport.HTTP()
	s.transport.ServePeers(s.quorum.ServePeer)
	s.transport.ServeNodes(transport.NodeHandlers{Route: s.nodeRoute, Enrol: s.enrol})
	s.port.Start()
	s.log.Info("listening", "address", s.port.Address(), "id", s.id)

	member, leave := context.WithCancel(serving)
	var running sync.WaitGroup
	running.Go(func() { _ = httpServer.Serve(listener) }) // It ends only when the listener is closed.
	running.Go(func() { s.followLeader(serving) })
	running.Go(func() { s.followGossip(serving) })
	running.Go(func() { health.Serve(serving, s.config.DataDir, s.quorum.Health, s.log) })
	running.Go(func() {
		defer leave()
		if s.config.Node != nil {
			s.keepNodeRunning(ctx)
		}
		<-ctx.Done()
	})
	err := s.quorum.Run(member)

	stop()
	stopServing()
	draining, cancel := context.WithTimeout(context.Background(), drainTimeout)
	defer cancel()
	s.port.TurnAwayHTTP(draining)
	if httpServer.Shutdown(draining) != nil {
		httpServer.Close()
	}
	running.Wait()
	return err
}

func (s *server) visibleServers() (servers []quorum.Server) {
	for _, member := range s.gossip.Servers() {
		servers = append(servers, quorum.Server{ID: member.ServerID, Address: member.Address})
	}
	return servers
}

func (s *server) followGossip(ctx context.Context) {
	for {
		changed := s.gossip.ServersChanged()
		s.quorum.GossipChanged()
		select {
		case <-changed:
		case <-ctx.Done():
			return
		}
	}
}
