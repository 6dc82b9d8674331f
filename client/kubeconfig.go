package client

import (
	"bytes"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strconv"

	kubeconfig "k8s.io/client-go/tools/clientcmd/api/v1"
	"sigs.k8s.io/yaml"
)

// serverName is in the certificate of every server.
const serverName = "berth"

// Credentials are what a kubeconfig holds.
type Credentials struct {
	// Servers are host:port addresses.
	Servers []string
	// User names the entry. The certificate alone decides who the caller is.
	User string
	// Namespace is the default one, and may be empty.
	Namespace string
	// CA, Certificate and Key are PEM.
	CA, Certificate, Key []byte
}

// Kubeconfig returns a file for berth and kubectl, with one cluster entry and
// one context for each server. The first is current. It holds the private key.
func (c Credentials) Kubeconfig() ([]byte, error) {
	if len(c.Servers) == 0 {
		return nil, errors.New("a kubeconfig needs at least one server")
	}
	file := kubeconfig.Config{
		APIVersion:     "v1",
		Kind:           "Config",
		CurrentContext: "berth",
		AuthInfos: []kubeconfig.NamedAuthInfo{{
			Name:     c.User,
			AuthInfo: kubeconfig.AuthInfo{ClientCertificateData: c.Certificate, ClientKeyData: c.Key},
		}},
	}
	for i, address := range c.Servers {
		name := file.CurrentContext
		if i > 0 {
			name += "-" + strconv.Itoa(i+1)
		}
		file.Clusters = append(file.Clusters, kubeconfig.NamedCluster{
			Name:    name,
			Cluster: kubeconfig.Cluster{Server: "https://" + address, TLSServerName: serverName, CertificateAuthorityData: c.CA},
		})
		file.Contexts = append(file.Contexts, kubeconfig.NamedContext{
			Name:    name,
			Context: kubeconfig.Context{Cluster: name, AuthInfo: c.User, Namespace: c.Namespace},
		})
	}
	return yaml.Marshal(file)
}

// ReadKubeconfig returns the credentials of a file's current context. The servers are that
// context's, then those of the other entries with the same certificate authority and the
// TLS server name "berth". Entries for other clusters are left out.
func ReadKubeconfig(path string) (Credentials, error) {
	data, err := os.ReadFile(path)
	if err != nil {
		return Credentials{}, fmt.Errorf("read the kubeconfig: %w", err)
	}
	var file kubeconfig.Config
	if yaml.Unmarshal(data, &file) != nil {
		// The parser's message can quote the private key.
		return Credentials{}, fmt.Errorf("%s: not a kubeconfig file", path)
	}
	credentials, err := currentCredentials(&file, filepath.Dir(path))
	if err != nil {
		return Credentials{}, fmt.Errorf("%s: %w", path, err)
	}
	return credentials, nil
}

func currentCredentials(file *kubeconfig.Config, dir string) (Credentials, error) {
	i := slices.IndexFunc(file.Contexts, func(c kubeconfig.NamedContext) bool { return c.Name == file.CurrentContext })
	if i < 0 {
		return Credentials{}, fmt.Errorf("current-context: there is no context %q", file.CurrentContext)
	}
	context := file.Contexts[i].Context
	i = slices.IndexFunc(file.Clusters, func(c kubeconfig.NamedCluster) bool { return c.Name == context.Cluster })
	if i < 0 {
		return Credentials{}, fmt.Errorf("clusters: there is no cluster %q", context.Cluster)
	}
	cluster := file.Clusters[i]
	if cluster.Cluster.TLSServerName != serverName {
		return Credentials{}, fmt.Errorf("cluster %q is not a berth cluster: its tls-server-name is not %q", cluster.Name, serverName)
	}
	i = slices.IndexFunc(file.AuthInfos, func(u kubeconfig.NamedAuthInfo) bool { return u.Name == context.AuthInfo })
	if i < 0 {
		return Credentials{}, fmt.Errorf("users: there is no user %q", context.AuthInfo)
	}
	user := file.AuthInfos[i].AuthInfo

	ca, caErr := inlineOrFile("certificate-authority", cluster.Cluster.CertificateAuthorityData, cluster.Cluster.CertificateAuthority, dir)
	certificate, certificateErr := inlineOrFile("client-certificate", user.ClientCertificateData, user.ClientCertificate, dir)
	key, keyErr := inlineOrFile("client-key", user.ClientKeyData, user.ClientKey, dir)
	if err := errors.Join(caErr, certificateErr, keyErr); err != nil {
		return Credentials{}, err
	}
	servers, err := serversOf(append([]kubeconfig.NamedCluster{cluster}, file.Clusters...), ca, dir)
	return Credentials{
		Servers: servers, User: context.AuthInfo, Namespace: context.Namespace,
		CA: ca, Certificate: certificate, Key: key,
	}, err
}

// serversOf picks the entries of the cluster that has this certificate authority.
func serversOf(entries []kubeconfig.NamedCluster, ca []byte, dir string) (servers []string, err error) {
	for _, entry := range entries {
		cluster := entry.Cluster
		if cluster.TLSServerName != serverName {
			continue
		}
		theirs, err := inlineOrFile("certificate-authority", cluster.CertificateAuthorityData, cluster.CertificateAuthority, dir)
		if err != nil || !bytes.Equal(theirs, ca) {
			continue
		}
		address, err := url.Parse(cluster.Server)
		if err != nil || address.Scheme != "https" || address.Port() == "" {
			return nil, fmt.Errorf("cluster %q: server must be https://HOST:PORT", entry.Name)
		}
		if !slices.Contains(servers, address.Host) {
			servers = append(servers, address.Host)
		}
	}
	return servers, nil
}

func inlineOrFile(field string, data []byte, path, dir string) ([]byte, error) {
	switch {
	case len(data) > 0:
		return data, nil
	case path == "":
		return nil, fmt.Errorf("%s-data is missing", field)
	case !filepath.IsAbs(path):
		path = filepath.Join(dir, path)
	}
	data, err := os.ReadFile(path)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", field, err)
	}
	return data, nil
}

// TLS returns the configuration with which to dial the servers.
func (c Credentials) TLS() (*tls.Config, error) {
	roots := x509.NewCertPool()
	if !roots.AppendCertsFromPEM(c.CA) {
		return nil, errors.New("certificate-authority: not a PEM certificate")
	}
	certificate, err := tls.X509KeyPair(c.Certificate, c.Key)
	if err != nil {
		return nil, fmt.Errorf("client-certificate and client-key: %w", err)
	}
	return &tls.Config{
		MinVersion:   tls.VersionTLS13,
		ServerName:   serverName,
		RootCAs:      roots,
		Certificates: []tls.Certificate{certificate},
		NextProtos:   []string{"h2", "http/1.1"},
	}, nil
}
