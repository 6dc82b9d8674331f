package apiserver

import (
	"encoding/base64"
	"encoding/json/v2"
	"fmt"
	"net/http"
	"slices"
	"strconv"
	"sync"
	"time"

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

// pageToken is a list's continue parameter.
type pageToken struct {
	Revision uint64   `json:"revision"`
	After    position `json:"after"`
	// Remaining counts what follows, in a list with no selector.
	Remaining int64 `json:"remaining,omitzero"`
}

func (t pageToken) String() string {
	data, _ := json.Marshal(t) // numbers and a name
	return base64.RawURLEncoding.EncodeToString(data)
}

func parsePageToken(text string) (token pageToken, err error) {
	data, err := base64.RawURLEncoding.DecodeString(text)
	if err != nil || json.Unmarshal(data, &token) != nil || token.Revision == 0 {
		return token, apierrors.NewBadRequest("the continue token is not valid")
	}
	return token, nil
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

// nextPage returns the token that follows a full page. Only the first page has to count.
func (s *selection) nextPage(view *fsm.View, current pageToken, last fsm.Record) pageToken {
	next := pageToken{Revision: view.Revision(), After: positionOf(last)}
	switch {
	case !s.LabelSelector.Empty() || len(s.terms) > 0:
	case current.Remaining > 0:
		next.Remaining = current.Remaining - s.Limit
	default:
		for range s.candidates(view, next.After) {
			next.Remaining++
		}
	}
	return next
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

const (
	maxPagedViews = 256
	// pageLifetime is how long the next page is kept. After that it is rebuilt, while the window reaches back to it.
	pageLifetime = 2 * time.Minute
)

// pagedViews keeps the views whose lists have more pages.
type pagedViews struct {
	mu    sync.Mutex
	views []*keptView // least recently used first
}

type keptView struct {
	view   *fsm.View
	expiry *time.Timer
}

func (p *pagedViews) keep(view *fsm.View) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if i := p.index(view.Revision()); i >= 0 {
		p.drop(i)
	} else if len(p.views) == maxPagedViews {
		p.drop(0)
	}
	kept := &keptView{view: view}
	kept.expiry = time.AfterFunc(pageLifetime, func() {
		p.mu.Lock()
		defer p.mu.Unlock()
		if i := slices.Index(p.views, kept); i >= 0 {
			p.drop(i)
		}
	})
	p.views = append(p.views, kept)
}

func (p *pagedViews) find(revision uint64) *fsm.View {
	p.mu.Lock()
	defer p.mu.Unlock()
	if i := p.index(revision); i >= 0 {
		return p.views[i].view
	}
	return nil
}

func (p *pagedViews) index(revision uint64) int {
	return slices.IndexFunc(p.views, func(kept *keptView) bool { return kept.view.Revision() == revision })
}

func (p *pagedViews) drop(i int) {
	p.views[i].expiry.Stop()
	p.views = slices.Delete(p.views, i, i+1)
}
