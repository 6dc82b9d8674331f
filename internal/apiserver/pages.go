package apiserver

import (
	"encoding/base64"
	"encoding/json/v2"
	"slices"
	"sync"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"berth.dev/berth/fsm"
)

const (
	maxPagedViews = 256
	// pageLifetime is how long the next page is kept. After that it is rebuilt, while the window reaches back to it.
	pageLifetime = 2 * time.Minute
)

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
