package agent

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"syscall"

	"golang.org/x/sys/unix"

	"berth.dev/berth/api"
	"berth.dev/berth/internal/keeper"
)

const usualPath = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"

var errNotInPath = errors.New("no such executable in the task's PATH")

// command describes a process of a task: its program, or its probe.
func (a *agent) command(o *order, layout keeper.Layout, attempt uint32, user *keeper.User, words []string) (*keeper.Command, error) {
	if len(words) == 0 {
		return nil, errors.New("the spec has no command")
	}
	env := environment(o, layout, host{a.config.Name, a.link.Address(), a.machine.VisibleGPUs(o.binding().GPUs)}, attempt)
	command := &keeper.Command{
		Attempt: attempt, User: user, Dir: cmp.Or(o.spec.WorkingDir, homeDir(layout, o.ID)),
		MilliCPU: o.spec.Resources.CPU.Milli(), Memory: o.spec.Resources.Memory.Value(),
		StopSignal: unix.SignalNum(o.spec.Stop.SignalName()), Grace: o.spec.Stop.GracePeriod(),
	}
	for _, port := range o.binding().Ports {
		command.LowPorts = command.LowPorts || port < 1024
	}
	for _, name := range slices.Sorted(maps.Keys(env)) {
		command.Env = append(command.Env, name+"="+env[name])
	}
	for _, word := range words {
		command.Args = append(command.Args, expand(word, env))
	}
	if dir := o.spec.WorkingDir; dir != "" {
		if info, err := os.Stat(dir); err != nil || !info.IsDir() {
			return nil, fmt.Errorf("workingDir: %s is not a directory on this node", dir)
		}
		if err := mayExecute(user, dir); err != nil {
			return nil, fmt.Errorf("workingDir: the task's user cannot enter %s: %w", dir, err)
		}
	}
	var err error
	if command.Args[0] == "berth" {
		if command.Path, err = a.binary.path(layout.Bin()); err != nil {
			return nil, refuse("FilesNotWritten", "copy berth for the task: %v", err)
		}
	} else if command.Path = lookPath(command.Args[0], env["PATH"], command.Dir); command.Path == "" {
		if strings.Contains(words[0], " ") {
			return nil, fmt.Errorf("cannot run %s: %w; no shell runs, so give each argument as an item of its own", words[0], errNotInPath)
		}
		return nil, fmt.Errorf("cannot run %s: %w", words[0], errNotInPath)
	}
	return command, nil
}

// lookPath is exec.LookPath for another process's PATH and directory.
func lookPath(program, path, workingDir string) string {
	if strings.Contains(program, "/") {
		return program
	}
	for _, dir := range filepath.SplitList(path) {
		if !filepath.IsAbs(dir) {
			dir = filepath.Join(workingDir, dir)
		}
		candidate := filepath.Join(dir, program)
		if info, err := os.Stat(candidate); err == nil && info.Mode().IsRegular() && info.Mode()&0o111 != 0 {
			return candidate
		}
	}
	return ""
}

// host is what a task is told of its node.
type host struct{ name, address, gpus string }

// environment is all of a task's variables. The spec may replace PATH, HOME and USER, but none of berth's others.
func environment(o *order, layout keeper.Layout, on host, attempt uint32) map[string]string {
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
			value = replacer.Replace(value)
		}
		env[name] = value
	}
	for name, reference := range o.spec.SecretEnv {
		secret, key, _ := strings.Cut(reference, "/")
		env[name] = string(o.secrets[secret][key])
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

// expand follows Kubernetes: $(NAME) is the variable's value, or stays as it is if there is none, and $$ is $.
func expand(text string, env map[string]string) string {
	var out strings.Builder
	closable := true
	for {
		before, after, found := strings.Cut(text, "$")
		out.WriteString(before)
		if !found {
			return out.String()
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
		out.WriteString(replacement)
	}
}

// binaryCopy is the agent's own program, where tasks can run it. The original may be private, replaced or deleted.
type binaryCopy struct {
	mu      sync.Mutex
	current bool
}

func (b *binaryCopy) path(dir string) (string, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	path := filepath.Join(dir, "berth")
	if _, err := os.Stat(path); err == nil && b.current {
		return path, nil
	}
	if err := copySelf(path + ".new"); err != nil {
		return "", err
	}
	err := os.Rename(path+".new", path)
	b.current = err == nil
	return path, err
}

func copySelf(path string) error {
	// A child forked now would hold the copy open for writing, and so keep it from running.
	syscall.ForkLock.RLock()
	defer syscall.ForkLock.RUnlock()
	self, err := os.Open("/proc/self/exe")
	if err != nil {
		return err
	}
	defer self.Close()
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o700)
	if err != nil {
		return err
	}
	_, err = io.Copy(file, self)
	return errors.Join(err, file.Chmod(0o755), file.Close())
}
