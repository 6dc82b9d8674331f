package cli

import (
	"fmt"
	"strings"

	"berth.dev/berth/internal/manifest"
)

// readManifests reads what -f names. It refuses input that holds no object, which is more often a failed pipe than a wish.
func (a *app) readManifests(paths []string) ([]manifest.Document, error) {
	documents, err := manifest.Read(paths, a.stdin, a.namespace())
	if err == nil && len(documents) == 0 {
		return nil, fmt.Errorf("%s: there is no object in the input", strings.Join(paths, ", "))
	}
	return documents, err
}
