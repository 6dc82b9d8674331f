package server

import (
	"context"
	"path/filepath"
	"time"

	"berth.dev/berth/api"
	"berth.dev/berth/internal/agent"
	"berth.dev/berth/internal/uplink"
)

const nodeRetryPause = 2 * time.Second

// keepNodeRunning lets the server's node fail alone, since the quorum matters more than one
// machine's tasks. A wiped server's node, for one, is refused until an operator deletes its old self.
func (s *server) keepNodeRunning(ctx context.Context) {
	for logged := ""; ; {
		if err := s.runNode(ctx); err != nil && ctx.Err() == nil && err.Error() != logged {
			logged = err.Error()
			s.log.Error("cannot run tasks; still trying", "error", err)
		}
		select {
		case <-ctx.Done():
			return
		case <-time.After(nodeRetryPause):
		}
	}
}

func (s *server) runNode(ctx context.Context) error {
	config := *s.config.Node
	config.Name, config.DataDir, config.Logger = s.config.Name, filepath.Join(s.config.DataDir, "node"), s.log.Named("node")
	token, err := s.config.Secret.NewToken(api.TrustPinned, time.Time{})
	if err != nil {
		return err
	}
	link, err := uplink.Open(uplink.Config{Name: config.Name, DataDir: config.DataDir, Token: token, Pool: s.gossip, Logger: config.Logger})
	if err != nil {
		return err
	}
	defer link.Close()
	return agent.Run(ctx, config, link)
}
