package web

import (
	"crypto/rand"
	"crypto/subtle"
	"net/http"
	"sync"
)

// door trades a link's key, once, for a token. The browser keeps the token in storage and sends it
// as a header: a cookie would also go to every other port of this machine.
type door struct {
	token string
	used  chan struct{}

	mu  sync.Mutex
	key string
}

func newDoor() *door {
	return &door{token: rand.Text(), key: rand.Text(), used: make(chan struct{}, 1)}
}

func (d *door) currentKey() string {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.key
}

func (d *door) spend(key string) bool {
	d.mu.Lock()
	defer d.mu.Unlock()
	if !sameSecret(key, d.key) {
		return false
	}
	d.key = rand.Text()
	select {
	case d.used <- struct{}{}:
	default:
	}
	return true
}

func sameSecret(a, b string) bool { return subtle.ConstantTimeCompare([]byte(a), []byte(b)) == 1 }

type session struct {
	Token     string `json:"token"`
	Namespace string `json:"namespace"`
}

func (d *Dashboard) enter(w http.ResponseWriter, r *http.Request) error {
	link, err := readJSON[struct{ Key string }](w, r)
	if err != nil {
		return err
	}
	if !d.door.spend(link.Key) {
		return &problem{http.StatusUnauthorized, "this link has been used"}
	}
	return writeJSON(w, session{d.door.token, d.client.Namespace()})
}

func (d *Dashboard) guarded(next handler) handler {
	return func(w http.ResponseWriter, r *http.Request) error {
		if !sameSecret(r.Header.Get("Authorization"), "Bearer "+d.door.token) {
			return &problem{http.StatusUnauthorized, "open the link that `berth ui` printed"}
		}
		return next(w, r)
	}
}
