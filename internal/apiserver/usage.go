package apiserver

import (
	"net/http"
	"strconv"

	"berth.dev/berth/api"
)

var usageResource = api.Resource{Group: api.Group, Plural: "usage"}

func (c *call) usage() error {
	if err := c.linearize(); err != nil {
		return err
	}
	leader, err := c.leader()
	if err != nil {
		return err
	}
	view := c.cluster.State().View()
	nodes := view.Usage()
	for i := range nodes {
		leader.Measure(&nodes[i])
	}
	return writeJSON(c.w, http.StatusOK, api.FleetUsage{ResourceVersion: strconv.FormatUint(view.Revision(), 10), Items: nodes})
}
