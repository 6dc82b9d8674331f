package test

import (
	"fmt"
	"testing"

	"berth.dev/berth/test/harness"
)

func TestEndpointsFollowANodeToANewAddress(t *testing.T) {
	t.Parallel()
	c := startFleet(t, nil)
	c.Commit(readExample(t, "hello.yaml"), harness.Sleeper("portless", 1))
	portless, agent := c.Processes("portless"), c.Agents[0]
	agent.Stop()
	ownHost(agent).Start()
	harness.Await(t, "three endpoints at the new address", func() error {
		endpoints, err := c.Client.Endpoints(t.Context(), "", "hello")
		for _, endpoint := range endpoints {
			if endpoint.Host != hostOf(agent) {
				return fmt.Errorf("they are %v", endpoints)
			}
		}
		if err == nil && len(endpoints) != 3 {
			return fmt.Errorf("they are %v", endpoints)
		}
		return err
	})
	requireUndisturbed(t, c, "portless", portless)
}
