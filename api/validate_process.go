package api

import (
	"crypto/ed25519"
	"encoding/base64"
	"io/fs"
	"net/url"
	slashpath "path"
	"regexp"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/apimachinery/pkg/util/validation/field"
)

const maxFileName = 255

var (
	userForm     = regexp.MustCompile(`^[A-Za-z0-9_][A-Za-z0-9_.-]{0,31}\$?$`)
	variableForm = regexp.MustCompile(`^[A-Za-z_][A-Za-z0-9_.-]{0,252}$`)
	sha256Form   = regexp.MustCompile(`^[0-9a-f]{64}$`)
)

// givenVariables are set by berth, beside those for ports and devices.
var givenVariables = []string{
	"BERTH_WORKLOAD", "BERTH_TASK", "BERTH_INDEX", "BERTH_ATTEMPT", "BERTH_NODE", "BERTH_ADDRESS", "BERTH_FENCING_TOKEN",
	"BERTH_SOCKET", "BERTH_SECRETS_DIR", "BERTH_REPLICAS", "BERTH_PEERS", "BERTH_MAIN_ADDRESS", "CUDA_VISIBLE_DEVICES",
}

// process checks what a task is started with.
func (c *checker) process(spec *WorkloadSpec, path *field.Path) {
	c.command(path.Child("command"), spec.Command)
	c.environment(spec, path.Child("env"))
	c.secrets(spec, path)
	c.files(path.Child("files"), spec.Files)
	if spec.User != "" && !userForm.MatchString(spec.User) {
		c.invalid(path.Child("user"), spec.User, "must be the name of a Unix user, such as video")
	}
	if spec.WorkingDir != "" && !slashpath.IsAbs(spec.WorkingDir) {
		c.invalid(path.Child("workingDir"), spec.WorkingDir, "must be an absolute path; leave it out for the task's own directory")
	}
	c.line(path.Child("workingDir"), spec.WorkingDir, MaxTextBytes)
	if spec.Artifact != nil {
		c.artifact(spec.Artifact, path.Child("artifact"))
	}
}

func (c *checker) command(path *field.Path, command []string) {
	if len(command) == 0 || strings.TrimSpace(command[0]) == "" {
		c.required(path, "list the program and its arguments, such as [sleep, 60]")
		return
	}
	size := 0
	for at, argument := range c.list(path, command, MaxArguments) {
		c.argument(at, argument)
		size += len(argument)
	}
	c.size(path, size, MaxDataBytes)
}

// argument leaves the value out of its errors: variables often hold passwords.
func (c *checker) argument(path *field.Path, value string) {
	if c.size(path, len(value), MaxArgumentBytes) && strings.ContainsRune(value, 0) {
		c.forbidden(path, "a process cannot be given a NUL byte")
	}
}

func (c *checker) environment(spec *WorkloadSpec, path *field.Path) {
	size := 0
	for _, name := range c.keys(path, spec.Env) {
		c.variable(path.Key(name), name, spec)
		c.argument(path.Key(name), spec.Env[name])
		size += len(name) + len(spec.Env[name])
	}
	c.size(path, size, MaxDataBytes)
}

func (c *checker) variable(path *field.Path, name string, spec *WorkloadSpec) {
	ofPort := func(port Port) bool { return portVariable(port) == name }
	switch {
	case !variableForm.MatchString(name):
		c.invalid(path, name, "a variable's name has letters, digits, '_', '.' and '-', and starts with a letter or '_'")
	case slices.Contains(givenVariables, name), strings.HasPrefix(name, "PORT_") && slices.ContainsFunc(spec.Resources.Ports, ofPort):
		c.forbidden(path, "berth sets this variable itself; remove it")
	}
}

func (c *checker) secrets(spec *WorkloadSpec, path *field.Path) {
	names := map[string]bool{}
	for at, name := range c.list(path.Child("secrets"), spec.Secrets, MaxEntries) {
		c.form(at, name, validation.IsDNS1123Subdomain(name))
		c.distinct(at, names, name)
	}
	path = path.Child("secretEnv")
	for _, name := range c.keys(path, spec.SecretEnv) {
		c.variable(path.Key(name), name, spec)
		if _, both := spec.Env[name]; both {
			c.forbidden(path.Key(name), "env sets this variable too; keep one of them")
		}
		// The value is not echoed, in case it is the secret itself.
		secret, key, _ := strings.Cut(spec.SecretEnv[name], "/")
		if len(validation.IsDNS1123Subdomain(secret))+len(validation.IsConfigMapKey(key)) > 0 {
			c.forbidden(path.Key(name), "must name a Secret and one of its keys, such as db/url")
		}
	}
}

func (c *checker) files(path *field.Path, files map[string]string) {
	size := 0
	for _, name := range c.keys(path, files) {
		at := path.Key(name)
		size += len(name) + len(files[name])
		tooLong := func(part string) bool { return len(part) > maxFileName }
		if len(name) > MaxTextBytes || name == "." || !fs.ValidPath(name) || slices.ContainsFunc(strings.Split(name, "/"), tooLong) {
			c.invalid(at, name, "must be a path inside the task's directory, such as conf/app.ini: no leading '/', no '.' or '..', and names of up to %d bytes", maxFileName)
			continue
		}
		c.line(at, name, MaxTextBytes)
		for dir, _, nested := strings.CutLast(name, "/"); nested; dir, _, nested = strings.CutLast(dir, "/") {
			if _, isFile := files[dir]; isFile {
				c.invalid(at, name, "%q cannot be both a file and a directory", dir)
				break
			}
		}
	}
	c.size(path, size, MaxDataBytes)
}

func (c *checker) requestPath(path *field.Path, value string) {
	if value == "" || !c.size(path, len(value), MaxTextBytes) {
		return
	}
	if _, err := url.ParseRequestURI(value); err != nil || value[0] != '/' || strings.Contains(value, " ") {
		c.invalid(path, value, "must be the path of a URL, such as /healthz")
	}
}

func (c *checker) artifact(artifact *Artifact, path *field.Path) {
	// The URL is not echoed: it may hold a credential.
	if at := path.Child("url"); c.size(at, len(artifact.URL), MaxTextBytes) {
		address, err := url.Parse(artifact.URL)
		if err != nil || address.Scheme != "http" && address.Scheme != "https" || address.Hostname() == "" {
			c.forbidden(at, "must be an http or https address, such as https://example.com/app.tar.gz")
		}
	}
	c.sha256(path.Child("sha256"), artifact.SHA256)
	if artifact.Package != "" {
		c.name(path.Child("package"), artifact.Package)
	}
	if artifact.Signer == "" && artifact.Signature == "" {
		return
	}
	c.signer(path.Child("signer"), artifact.Signer)
	c.base64(path.Child("signature"), artifact.Signature, ed25519.SignatureSize, "the signer's Ed25519 signature of the hash")
}

func (c *checker) sha256(path *field.Path, value string) {
	if !sha256Form.MatchString(value) {
		c.invalid(path, value, "must be the 64 hex digits that sha256sum prints")
	}
}

func (c *checker) signer(path *field.Path, value string) {
	c.base64(path, value, ed25519.PublicKeySize, "an Ed25519 public key")
}

// base64 accepts one spelling of each value, so that a revocation cannot be escaped with another.
func (c *checker) base64(path *field.Path, value string, size int, what string) {
	decoded, _ := base64.StdEncoding.DecodeString(value)
	if len(decoded) != size || base64.StdEncoding.EncodeToString(decoded) != value {
		c.invalid(path, value, "must be %s: %d bytes in base64, on one line", what, size)
	}
}
