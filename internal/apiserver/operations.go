package apiserver

import (
	"fmt"
	"net/http"
	"strconv"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"berth.dev/berth/fsm"
)

func (c *call) status() error {
	status := c.cluster.Status(c.r.Context())
	if c.cluster.Leader() != nil {
		status.Warnings = append(status.Warnings, stallWarnings(c.cluster.State().View(), c.user.Namespace, time.Now())...)
	}
	return writeJSON(c.w, http.StatusOK, status)
}

func (c *call) live() error {
	writeEncoded(c.w, http.StatusOK, "text/plain", []byte("ok"))
	return nil
}

// ready fails while this server knows of no leader.
func (c *call) ready() error {
	if c.cluster.Status(c.r.Context()).Leader == "" {
		return fsm.ErrNotLeader
	}
	return c.live()
}

func (c *call) unbind() error {
	index, err := strconv.ParseUint(c.index, 10, 31)
	if err != nil {
		return apierrors.NewBadRequest(fmt.Sprintf("the index %q is not a number", c.index))
	}
	if _, err := c.readDelete(); err != nil {
		return err
	}
	if _, err := c.propose(&fsm.Command{Unbind: &fsm.Unbind{Namespace: c.namespace, Workload: c.name, Index: int32(index)}}); err != nil {
		return err
	}
	return c.writeSuccess(nil)
}

func (c *call) why() error {
	if _, err := c.existing(); err != nil {
		return err
	}
	leader, err := c.leader()
	if err != nil {
		return err
	}
	explanation, err := leader.Why(c.r.Context(), c.namespace, c.name)
	if err != nil {
		return err
	}
	return writeJSON(c.w, http.StatusOK, explanation)
}
