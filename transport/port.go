package transport

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"strconv"
	"sync"
	"time"

	"github.com/hashicorp/go-hclog"
)

// handshakeTimeout bounds a connection's TLS handshake, and then its hello.
const handshakeTimeout = 10 * time.Second

// The ALPN names of the protocols. Any other name, or none, means HTTP.
const (
	protoHTTP    = ""
	protoGossip  = "berth-gossip"
	protoFacts   = "berth-facts"
	protoRaft    = "berth-raft"
	protoPeer    = "berth-peer"
	protoEnrol   = "berth-enrol"
	protoSession = "berth-session"
	protoLogs    = "berth-logs"
)

// PortConfig says where a member listens.
type PortConfig struct {
	// Bind is HOST:PORT. An empty host means every interface, and port 0 any free one.
	Bind string
	// Advertise is where other members reach this one, if that is not Bind.
	Advertise string
	// Join helps to choose the address to advertise when Bind names every interface.
	Join   []string
	Logger hclog.Logger
}

// Port is a member's one port number, TCP and UDP. TLS and ALPN share the TCP side among protocols.
type Port struct {
	tcp     *net.TCPListener
	udp     *net.UDPConn
	address netip.AddrPort
	hosts   []string // names and addresses by which clients may know it
	log     hclog.Logger
	ctx     context.Context
	cancel  context.CancelFunc

	handshakes *handshakes
	nodes      *nodeQueue

	mu        sync.Mutex
	protocols map[string]protocol
	// callers counts the HTTP connections that have not been handed over yet.
	callers sync.WaitGroup
}

type protocol struct {
	tls *tls.Config
	// serve owns the connection.
	serve func(*tls.Conn)
	http  bool
	// queued says that every node of the fleet may speak it at once.
	queued bool
}

// Listen binds the port. Connections wait until Start.
func Listen(config PortConfig) (*Port, error) {
	host, number, err := SplitAddress(config.Bind, DefaultPort)
	if err != nil {
		return nil, fmt.Errorf("--bind: %w", err)
	}
	p := &Port{log: config.Logger, handshakes: newHandshakes(maxHandshakes), nodes: newNodeQueue(), protocols: map[string]protocol{}}
	if p.log == nil {
		p.log = hclog.NewNullLogger()
	}
	err = p.bind(host, number)
	// A port that the kernel finds free for TCP may be taken for UDP.
	for try := 0; err != nil && number == 0 && try < 10; try++ {
		err = p.bind(host, number)
	}
	if err != nil {
		return nil, err
	}
	p.ctx, p.cancel = context.WithCancel(context.Background())
	bound := p.tcp.Addr().(*net.TCPAddr).AddrPort()
	if p.address, err = advertised(config, netip.AddrPortFrom(bound.Addr().Unmap(), bound.Port())); err != nil {
		p.Close()
		return nil, err
	}
	advertisedHost, _, _ := SplitAddress(config.Advertise, 0)
	p.hosts = []string{p.Host(), host, advertisedHost}
	return p, nil
}

func (p *Port) bind(host string, number uint16) error {
	listener, err := net.Listen("tcp", net.JoinHostPort(host, strconv.Itoa(int(number))))
	if err != nil {
		return err
	}
	p.tcp = listener.(*net.TCPListener)
	if p.udp, err = net.ListenUDP("udp", net.UDPAddrFromAddrPort(p.tcp.Addr().(*net.TCPAddr).AddrPort())); err != nil {
		p.tcp.Close()
	}
	return err
}

// Address is the IP:PORT at which other members reach this one.
func (p *Port) Address() string { return p.address.String() }

// Host is Address without the port.
func (p *Port) Host() string { return p.address.Addr().String() }

// Packets is the UDP side, which is gossip's.
func (p *Port) Packets() *net.UDPConn { return p.udp }

// Start begins to accept connections. A protocol that has not been added yet is refused.
func (p *Port) Start() { go p.accept() }

// Close releases the port, and closes every connection that it accepted.
func (p *Port) Close() error {
	p.cancel()
	p.udp.Close()
	return p.tcp.Close()
}

// handle adds a protocol. The config decides who may speak it.
func (p *Port) handle(name string, config *tls.Config, serve func(*tls.Conn)) {
	config.MinVersion = tls.VersionTLS13
	// A resumed session would skip the check of the certificate, which differs by protocol.
	config.SessionTicketsDisabled = true
	if name != protoHTTP {
		config.NextProtos = []string{name}
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	p.protocols[name] = protocol{tls: config, serve: serve, http: name == protoHTTP, queued: name == protoSession || name == protoEnrol}
}

func (p *Port) choose(offered []string) (protocol, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, name := range offered {
		if chosen, ok := p.protocols[name]; ok && !chosen.http {
			return chosen, nil
		}
	}
	if chosen, ok := p.protocols[protoHTTP]; ok {
		p.callers.Add(1)
		return chosen, nil
	}
	return protocol{}, errors.New("this member does not speak the protocol")
}

// TurnAwayHTTP fails new HTTP connections in their handshake, where a client knows that nothing was sent.
// It returns once those that were further along have been accepted, or ctx ends.
func (p *Port) TurnAwayHTTP(ctx context.Context) {
	p.mu.Lock()
	delete(p.protocols, protoHTTP)
	p.mu.Unlock()
	ctx, accepted := context.WithCancel(ctx)
	go func() {
		p.callers.Wait()
		accepted()
	}()
	<-ctx.Done()
}

func (p *Port) accept() {
	for {
		conn, err := p.tcp.Accept()
		if errors.Is(err, net.ErrClosed) {
			return
		}
		if err != nil {
			p.log.Warn("cannot accept a connection", "error", err)
			time.Sleep(250 * time.Millisecond)
			continue
		}
		owned := &ownedConn{Conn: conn, release: context.AfterFunc(p.ctx, func() { conn.Close() })}
		go p.open(owned, p.handshakes.admit(owned))
	}
}

func (p *Port) open(raw *ownedConn, done func()) {
	var chosen protocol
	timeout := time.AfterFunc(handshakeTimeout, func() { raw.Close() })
	conn := tls.Server(raw, &tls.Config{GetConfigForClient: func(hello *tls.ClientHelloInfo) (_ *tls.Config, err error) {
		if chosen, err = p.choose(hello.SupportedProtos); chosen.queued {
			done()
			timeout.Stop() // The wait is not the caller's doing.
			var leave func()
			if leave, err = p.nodes.join(p.ctx, raw); err == nil {
				done = leave
			}
			timeout.Reset(handshakeTimeout)
		}
		return chosen.tls, err
	}})
	err := conn.HandshakeContext(context.Background())
	timeout.Stop()
	done()
	if chosen.http {
		defer p.callers.Done()
	}
	if err != nil {
		p.log.Debug("refused a connection", "from", raw.RemoteAddr(), "error", err)
		raw.Close()
		return
	}
	chosen.serve(conn)
}

// ownedConn is closed with its Port, unless it was closed before.
type ownedConn struct {
	net.Conn
	release func() bool
	// beforeWrite, if set, is called before each write.
	beforeWrite func()
}

func (c *ownedConn) Write(data []byte) (int, error) {
	if c.beforeWrite != nil {
		c.beforeWrite()
	}
	return c.Conn.Write(data)
}

func (c *ownedConn) Close() error {
	c.release()
	return c.Conn.Close()
}

// hangUp closes at once. TLS would first spend up to five seconds on a farewell to a peer that may be frozen.
func hangUp(conn net.Conn) {
	if secure, ok := conn.(*tls.Conn); ok {
		conn = secure.NetConn()
	}
	conn.Close()
}
