package planner

import (
	"maps"
	"slices"

	"berth.dev/berth/api"
	"berth.dev/berth/fsm"
)

// secretKeys remembers the names of the keys of Secrets, by the Secret's key in the state, until the Secret changes.
type secretKeys struct {
	opener fsm.Opener
	known  map[string][]string
}

// OpenSecretsWith lets the planner hold back work whose secretEnv names a key that is not there.
func (p *Planner) OpenSecretsWith(opener fsm.Opener) *Planner {
	p.secretKeys = secretKeys{opener, map[string][]string{}}
	return p
}

func (p *Planner) missingKey(spec *api.WorkloadSpec, sealed *fsm.Secret) string {
	if p.secretKeys.opener == nil || len(spec.SecretEnv) == 0 {
		return ""
	}
	keys, known := p.secretKeys.known[sealed.Key()]
	if !known {
		secret, err := sealed.Open(p.secretKeys.opener)
		if err != nil {
			return err.Error()
		}
		keys = slices.Sorted(maps.Keys(secret.Data))
		p.secretKeys.known[sealed.Key()] = keys
	}
	return spec.MissingKey(sealed.Meta.Name, keys)
}
