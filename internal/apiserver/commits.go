package apiserver

import (
	"cmp"
	"fmt"
	"net/http"
	"strconv"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"berth.dev/berth/api"
	"berth.dev/berth/fsm"
)

// A preview takes the rights of the write that it stands for. That of a drain
// spans namespaces, so it is closed to a user whose role holds in only one.
var (
	historyResource       = api.Resource{Group: api.Group, Plural: "history", Namespaced: true}
	auditResource         = api.Resource{Group: api.Group, Plural: "audit", Namespaced: true}
	commitPreviewResource = api.Resource{Group: api.Group, Plural: "commitpreviews", Namespaced: true}
	drainPreviewResource  = api.Resource{Group: api.Group, Plural: "drainpreviews"}
)

// catalogView has every acknowledged change to the call's namespace, which must exist.
func (c *call) catalogView() (*fsm.View, error) {
	if err := c.linearize(); err != nil {
		return nil, err
	}
	view := c.cluster.State().View()
	return view, c.requireNamespace(view)
}

func (c *call) history() error {
	view, err := c.catalogView()
	if err != nil {
		return err
	}
	return writeJSON(c.w, http.StatusOK, api.List[api.Link]{
		APIVersion: api.GroupVersion, Kind: "LinkList", ResourceVersion: strconv.FormatUint(view.Revision(), 10),
		Items: view.History(c.namespace),
	})
}

func (c *call) link() error {
	version, err := strconv.ParseUint(c.name, 10, 64)
	if err != nil {
		return apierrors.NewBadRequest(fmt.Sprintf("the version %q is not a number", c.name))
	}
	view, err := c.catalogView()
	if err != nil {
		return err
	}
	link, err := view.Link(c.namespace, version)
	if err != nil {
		return err
	}
	return writeJSON(c.w, http.StatusOK, link)
}

func (c *call) audit() error {
	view, err := c.catalogView()
	if err != nil {
		return err
	}
	return writeJSON(c.w, http.StatusOK, view.Audit(c.namespace))
}

func (c *call) abort() error {
	if err := c.readWriteOptions(); err != nil {
		return err
	}
	result, err := c.propose(&fsm.Command{Abort: &fsm.Abort{Namespace: c.namespace, Commit: c.name}})
	if err != nil {
		return err
	}
	return c.writeResult(result, nil)
}

// readQuestion decodes a request that only the leader can answer, and returns the leader once it is up to date.
func (c *call) readQuestion(into any) (Leader, error) {
	body, err := c.readBody()
	if err != nil {
		return nil, err
	}
	if err := c.decode(body, into); err != nil {
		return nil, err
	}
	if err := c.linearize(); err != nil {
		return nil, err
	}
	return c.leader()
}

func (c *call) previewCommit() error {
	var request api.CommitPreviewRequest
	leader, err := c.readQuestion(&request)
	if err != nil {
		return err
	}
	c.resource, c.name = api.KindCommit.Resource(), cmp.Or(request.Name, "preview")
	plan := &api.Commit{Namespace: c.namespace, Name: c.name, Spec: request.Spec}
	api.Default(plan)
	if err := c.admit(plan, nil); err != nil {
		return err
	}
	if err := c.cluster.State().View().CheckCaps(plan); err != nil {
		return err
	}
	preview, err := leader.PreviewCommit(c.r.Context(), fsm.Unstored(plan), request.NewSecrets)
	if err != nil {
		return err
	}
	return writeJSON(c.w, http.StatusOK, preview)
}

func (c *call) previewDrain() error {
	var request api.DrainPreviewRequest
	leader, err := c.readQuestion(&request)
	if err != nil {
		return err
	}
	if len(request.Nodes) == 0 {
		return apierrors.NewBadRequest("nodes must name at least one node")
	}
	view := c.cluster.State().View()
	for _, name := range request.Nodes {
		if view.Node(name) == nil {
			return apierrors.NewNotFound(api.KindNode.Resource().GroupResource(), name)
		}
	}
	preview, err := leader.PreviewDrain(c.r.Context(), request)
	if err != nil {
		return err
	}
	return writeJSON(c.w, http.StatusOK, preview)
}
