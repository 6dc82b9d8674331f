package server

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"berth.dev/berth/api"
	"berth.dev/berth/internal/apiserver"
	"berth.dev/berth/internal/backup"
	"berth.dev/berth/internal/server/quorum"
)

const (
	backupPath  = "/apis/" + api.GroupVersion + "/backup"
	serversPath = "/apis/" + api.GroupVersion + "/servers/"
	// operationTimeout bounds each wait for the quorum.
	operationTimeout = 30 * time.Second
)

// operation is an admin's request about the quorum itself, which the API server knows nothing of.
type operation struct {
	method, action string
	run            func(context.Context, *quorum.Term, http.ResponseWriter) error
}

// operation is nil for any other request.
func (s *server) operation(r *http.Request) *operation {
	if name, ok := strings.CutPrefix(r.URL.Path, serversPath); ok {
		return &operation{http.MethodDelete, "remove a server", func(ctx context.Context, term *quorum.Term, w http.ResponseWriter) error {
			return s.removeServer(ctx, term, w, name)
		}}
	}
	if r.URL.Path == backupPath {
		return &operation{http.MethodGet, "take a backup", s.writeBackup}
	}
	return nil
}

func (s *server) serveOperation(op *operation, term *quorum.Term, w http.ResponseWriter, r *http.Request, who caller) error {
	switch {
	case !who.ClusterAdmin():
		return forbidden(fmt.Sprintf("user %q cannot %s: %s", who.Name, op.action, apiserver.ForClusterAdmins))
	case r.Method != op.method:
		return apiserver.Refusal(http.StatusMethodNotAllowed, metav1.StatusReasonMethodNotAllowed, fmt.Sprintf("to %s, use %s", op.action, op.method))
	case r.URL.RawQuery != "":
		return apierrors.NewBadRequest("this request takes no parameters")
	}
	ctx, cancel := context.WithTimeout(r.Context(), operationTimeout)
	defer cancel()
	if err := term.Linearize(ctx); err != nil {
		return err
	}
	if err := who.CheckStanding(s.state.View()); err != nil {
		return err
	}
	return op.run(ctx, term, w)
}

func (s *server) writeBackup(_ context.Context, term *quorum.Term, w http.ResponseWriter) error {
	w.Header().Set("Content-Type", "application/octet-stream")
	header := backup.Header{Authority: s.dir.Authority(), Time: time.Now().UTC().Truncate(time.Second), Term: term.Number()}
	if err := backup.Write(w, header, s.state.View()); err != nil {
		s.log.Warn("a backup was cut short", "error", err) // It lacks its checksum, so the caller knows.
	}
	return nil
}

var errRunsTasks = errors.New("it still runs tasks, which would be left behind")

func (s *server) removeServer(ctx context.Context, term *quorum.Term, w http.ResponseWriter, name string) error {
	err := term.Remove(ctx, name, func() error {
		if s.state.View().LiveOn(name) > 0 {
			return fmt.Errorf("%w; run `berth drain %s` first", errRunsTasks, name)
		}
		return nil
	})
	switch {
	case errors.Is(err, quorum.ErrNoSuchServer):
		return apiserver.Refusal(http.StatusNotFound, metav1.StatusReasonNotFound, err.Error())
	case errors.Is(err, quorum.ErrUnsafe), errors.Is(err, errRunsTasks):
		return apiserver.Refusal(http.StatusConflict, metav1.StatusReasonConflict, fmt.Sprintf("cannot remove server %s: %v", name, err))
	case err == nil:
		w.WriteHeader(http.StatusNoContent)
	}
	return err
}
