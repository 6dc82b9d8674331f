package client

import (
	"cmp"
	"context"
	"crypto/tls"
	"fmt"
	"net"
	"slices"
	"sync/atomic"
	"time"

	"berth.dev/berth/api"
)

// Config says how to reach a cluster.
type Config struct {
	// Servers are tried in order.
	Servers []string
	// Learn adds the servers that the cluster names as its own, for when none of Servers accepts a connection.
	Learn bool
	// Dial returns a secured connection to one of the servers.
	Dial func(ctx context.Context, network, server string) (net.Conn, error)
	// Namespace is "default" if it is empty.
	Namespace string
	// Patience bounds how long a request waits for the cluster to have a leader. The default
	// is 20s. A request gives up after a quarter of it if no server can be reached at all.
	Patience time.Duration
}

// Client talks to one cluster. It is safe for concurrent use.
type Client struct {
	config  Config
	servers *directory
	link    atomic.Pointer[link]
	expires time.Time
}

// New returns a client for the current context of a kubeconfig file. It connects on first use.
// It learns of the cluster's other servers, and notes them in the user's cache directory for later clients.
func New(kubeconfigPath string) (*Client, error) {
	credentials, err := ReadKubeconfig(kubeconfigPath)
	if err != nil {
		return nil, err
	}
	security, err := credentials.TLS()
	if err != nil {
		return nil, fmt.Errorf("%s: %w", kubeconfigPath, err)
	}
	dialer := &tls.Dialer{Config: security}
	c := ForConfig(Config{Servers: credentials.Servers, Learn: true, Dial: dialer.DialContext, Namespace: credentials.Namespace})
	c.servers.keepIn(cacheFile(credentials))
	c.expires = security.Certificates[0].Leaf.NotAfter
	return c, nil
}

// Expires is when the kubeconfig's certificate ends. It is zero for a client made by ForConfig.
func (c *Client) Expires() time.Time { return c.expires }

// ForConfig returns a client for the cluster that config describes.
func ForConfig(config Config) *Client {
	config.Namespace = cmp.Or(config.Namespace, api.DefaultNamespace)
	config.Patience = cmp.Or(config.Patience, 20*time.Second)
	c := &Client{config: config, servers: &directory{configured: config.Servers}}
	c.link.Store(c.newLink(0))
	return c
}

// Namespace is the one that an empty namespace stands for.
func (c *Client) Namespace() string { return c.config.Namespace }

// Servers are the addresses that the client was given and those that it has learned, the preferred ones first.
func (c *Client) Servers() []string { return slices.Concat(c.servers.tiers()) }

// Close drops the connections that are not in use.
func (c *Client) Close() { c.link.Load().transport.CloseIdleConnections() }
