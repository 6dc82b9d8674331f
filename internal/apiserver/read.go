package apiserver

import (
	"fmt"
	"net/http"
	"strconv"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"berth.dev/berth/api"
	"berth.dev/berth/fsm"
)

// present returns the store as it is now, which must not be older than the resourceVersion parameter.
func (c *call) present() (snapshot, error) {
	atLeast, err := parseVersion(c.query.Get("resourceVersion"))
	if err != nil {
		return nil, err
	}
	if err := c.linearize(); err != nil {
		return nil, err
	}
	now := c.store.snapshot()
	if atLeast > now.Revision() {
		// This is Kubernetes' answer, and it makes an informer start again.
		tooLarge := apierrors.NewTimeoutError(fmt.Sprintf("Too large resource version: %d, current: %d", atLeast, now.Revision()), 0)
		tooLarge.ErrStatus.Details.Causes = []metav1.StatusCause{{Type: metav1.CauseTypeResourceVersionTooLarge, Message: "Too large resource version"}}
		return nil, tooLarge
	}
	return now, nil
}

// lookup returns the record that the call names, revealed, or nil.
func (c *call) lookup() (fsm.Record, error) {
	now, err := c.present()
	if err != nil {
		return nil, err
	}
	return c.reveal(now.Get(c.resource.Kind, c.namespace, c.name))
}

// existing is lookup for a record that must be there.
func (c *call) existing() (fsm.Record, error) {
	record, err := c.lookup()
	if err == nil && record == nil {
		return nil, c.notFound()
	}
	return record, err
}

func (c *call) get() error {
	record, err := c.existing()
	if err != nil {
		return err
	}
	return c.writeRecord(http.StatusOK, record)
}

// listSource returns the snapshot that a list reads, and where in it to start.
func (c *call) listSource(s *selection) (snapshot, pageToken, error) {
	var token pageToken
	var err error
	switch {
	case s.Continue != "" && s.ResourceVersion != "" && s.ResourceVersion != "0":
		err = apierrors.NewBadRequest("a list cannot have both continue and resourceVersion")
	case s.Continue != "":
		token, err = parsePageToken(s.Continue)
	case s.ResourceVersionMatch == metav1.ResourceVersionMatchExact, s.ResourceVersionMatch == "" && s.Limit > 0:
		token.Revision, err = parseVersion(s.ResourceVersion)
	}
	if err != nil {
		return nil, token, err
	}
	if view := c.paged.find(token.Revision); view != nil && s.kind != api.KindEvent {
		return view, token, nil
	}
	now, err := c.present()
	if err != nil || token.Revision == 0 || token.Revision == now.Revision() {
		return now, token, err
	}
	if s.kind != api.KindEvent && token.Revision < now.Revision() {
		if past, err := c.cluster.State().ViewAt(token.Revision); err == nil {
			return past, token, nil
		}
	}
	return nil, token, expired(token.Revision)
}

func (c *call) list() error {
	s, err := c.selection()
	if err != nil {
		return err
	}
	source, token, err := c.listSource(s)
	if err != nil {
		return err
	}
	view, pageable := source.(*fsm.View)
	// The next page of a list that any server answers might be asked of another.
	paged := pageable && s.Limit > 0 && !c.local(c.query)
	metadata := metav1.ListMeta{ResourceVersion: strconv.FormatUint(source.Revision(), 10)}

	out := c.beginList()
	var last fsm.Record
	for record, err := range s.records(source, token.After) {
		if err != nil {
			return out.fail(err)
		}
		if paged && out.items == s.Limit {
			c.paged.keep(view)
			next := s.nextPage(view, token, last)
			if metadata.Continue = next.String(); next.Remaining > 0 {
				metadata.RemainingItemCount = &next.Remaining
			}
			break
		}
		if out.add(c.item(c.show(record))); out.err != nil {
			break
		}
		last = record
	}
	return out.end(metadata)
}

// listWriter streams a list. The metadata comes last, when it is known whether there is another page.
type listWriter struct {
	*stream
	items int64
}

func (c *call) beginList() *listWriter {
	out := &listWriter{stream: newStream(c.w)}
	kind := c.resource.TypeMeta()
	kind.Kind += "List"
	switch c.form {
	case asTable:
		kind = metaType("Table")
	case asMetadata:
		kind = metaType("PartialObjectMetadataList")
	}
	out.text(`{"kind":"` + kind.Kind + `","apiVersion":"` + kind.APIVersion + `",`)
	if c.form == asTable {
		out.text(`"columnDefinitions":`)
		out.value(layouts[c.resource.Kind].definitions())
		out.text(`,"rows":[`)
	} else {
		out.text(`"items":[`)
	}
	return out
}

func (l *listWriter) add(item any) {
	if l.items++; l.items > 1 {
		l.text(",")
	}
	l.value(item)
}

func (l *listWriter) end(metadata metav1.ListMeta) error {
	l.text(`],"metadata":`)
	l.value(metadata)
	l.text("}\n")
	if l.drain(); l.err != nil {
		return l.fail(l.err)
	}
	return nil
}

// fail returns err if nothing has been sent. Otherwise it breaks the response, so that no part passes for the whole.
func (l *listWriter) fail(err error) error {
	if !l.extended.IsZero() {
		panic(http.ErrAbortHandler)
	}
	return err
}
