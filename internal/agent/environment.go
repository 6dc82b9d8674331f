package agent

import (
	"cmp"
	"fmt"
	"io"
	"maps"
	"strconv"
	"strings"

	"berth.dev/berth/api"
	"berth.dev/berth/internal/keeper"
)

const usualPath = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"

// maxExpansion is the most that Linux lets exec take, in arguments and variables together.
const maxExpansion = 6 << 20

// expansion builds one process's variables and arguments, one after another. The references in a small spec
// can stand for gigabytes, so it drops all that is written past maxExpansion.
type expansion struct {
	text  strings.Builder
	bytes int64
}

func (e *expansion) tooLong() bool { return e.bytes > maxExpansion }

func (e *expansion) fits(bytes int) bool {
	e.bytes += int64(bytes)
	return !e.tooLong()
}

func (e *expansion) add(part string) {
	if e.fits(len(part)) {
		e.text.WriteString(part)
	}
}

// Write stops its caller at the bound.
func (e *expansion) Write(part []byte) (int, error) {
	if !e.fits(len(part)) {
		return 0, io.ErrShortWrite
	}
	return e.text.Write(part)
}

// take ends one text.
func (e *expansion) take() string {
	defer e.text.Reset()
	return e.text.String()
}

// host is what a task is told of its node.
type host struct{ name, address, gpus string }

// environment is all of a task's variables. The spec may replace PATH, HOME and USER, but none of berth's others.
func (e *expansion) environment(o *order, layout keeper.Layout, on host, attempt uint32) map[string]string {
	env := map[string]string{"PATH": usualPath, "HOME": homeDir(layout, o.ID), "USER": cmp.Or(o.spec.User, o.workload)}
	own := ownVariables(o, layout, on, attempt)
	var references []string
	for _, variables := range []map[string]string{own, env} {
		for name, value := range variables {
			references = append(references, "$$("+name+")", "$("+name+")", "$("+name+")", value)
		}
	}
	replacer := strings.NewReplacer(references...) // which does its work on first use
	for name, value := range o.spec.Env {
		if strings.Contains(value, "$(") {
			_, _ = replacer.WriteString(e, value) // tooLong tells
			value = e.take()
		}
		env[name] = value
	}
	for name, reference := range o.spec.SecretEnv {
		secret, key, _ := strings.Cut(reference, "/")
		if value := o.secrets[secret][key]; e.fits(len(value)) {
			env[name] = string(value)
		}
	}
	maps.Copy(env, own)
	return env
}

func ownVariables(o *order, layout keeper.Layout, on host, attempt uint32) map[string]string {
	env := map[string]string{
		"BERTH_WORKLOAD": o.workload, "BERTH_TASK": o.name(), "BERTH_INDEX": fmt.Sprint(o.Index),
		"BERTH_ATTEMPT": fmt.Sprint(attempt), "BERTH_NODE": on.name, "BERTH_ADDRESS": on.address,
		"BERTH_FENCING_TOKEN": fmt.Sprint(o.ID), "BERTH_SOCKET": socketPath(layout, o.ID),
		"CUDA_VISIBLE_DEVICES": on.gpus,
	}
	if on.gpus != "" {
		env["CUDA_DEVICE_ORDER"] = "PCI_BUS_ID" // nvidia-smi's order; CUDA's own puts the fastest first
	}
	for name, port := range o.binding().Ports {
		env["PORT_"+api.EnvName(name)] = fmt.Sprint(port)
	}
	for _, device := range o.binding().Devices {
		for attribute, value := range device.Attributes {
			name := "BERTH_DEVICE_" + api.EnvName(device.Name) + "_" + api.EnvName(attribute)
			if earlier, several := env[name]; several {
				value = earlier + "," + value
			}
			env[name] = value
		}
	}
	if gang := o.Gang; gang != nil && len(gang.Peers) > 0 {
		env["BERTH_REPLICAS"] = strconv.Itoa(len(gang.Peers))
		env["BERTH_PEERS"] = strings.Join(gang.Peers, ",")
		env["BERTH_MAIN_ADDRESS"] = gang.Peers[0]
		for name, port := range gang.MainPorts {
			env["BERTH_MAIN_PORT_"+api.EnvName(name)] = fmt.Sprint(port)
		}
	}
	if len(o.spec.Secrets) > 0 {
		env["BERTH_SECRETS_DIR"] = secretsDir(layout, o.ID)
	}
	if o.spec.Placement.Sticky {
		env["BERTH_DATA_DIR"] = dataDir(layout, o)
	}
	return env
}

// argument follows Kubernetes: $(NAME) is the variable's value, or stays as it is if there is none, and $$ is $.
func (e *expansion) argument(text string, env map[string]string) string {
	closable := true
	for {
		before, after, found := strings.Cut(text, "$")
		e.add(before)
		if !found {
			return e.take()
		}
		replacement := "$"
		text = strings.TrimPrefix(after, "$")
		if closable && strings.HasPrefix(after, "(") {
			var name, rest string
			if name, rest, closable = strings.Cut(after[1:], ")"); closable {
				value, defined := env[name]
				if !defined {
					value = "$(" + name + ")"
				}
				replacement, text = value, rest
			}
		}
		e.add(replacement)
	}
}
