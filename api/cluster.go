package api

// ClusterStatus is one server's account of the cluster.
type ClusterStatus struct {
	ClusterID string `json:"clusterId"`
	// Epoch is the Unix time of the latest restore or recovery, or absent.
	Epoch uint64 `json:"epoch,omitempty"`
	// Leader is a server's name, and empty while there is none.
	Leader  string         `json:"leader"`
	Servers []ServerStatus `json:"servers"`
	// FailureTolerance is how many more voters the quorum can lose.
	FailureTolerance int              `json:"failureTolerance"`
	Nodes            map[Liveness]int `json:"nodes"`
	Workloads        int              `json:"workloads"`
	// Tasks counts those that have not finished.
	Tasks int `json:"tasks"`
	// Warnings say what is wrong, and what to do.
	Warnings []string `json:"warnings,omitempty"`
}

// ServersHeader is on every answer of a server. It has the address of each member of the quorum, with commas between.
const ServersHeader = "Berth-Servers"

// ServerStatus describes one member of the quorum.
type ServerStatus struct {
	Name    string `json:"name"`
	ID      string `json:"id"`
	Address string `json:"address"`
	Voter   bool   `json:"voter"`
	Healthy bool   `json:"healthy"`
	// Lag is how many log entries it is behind the server that answers. It says nothing unless Healthy is set.
	Lag uint64 `json:"lag"`
}

// TokenRequest asks for a node token.
type TokenRequest struct {
	// Trust is the tier of the nodes that enrol with it, paired by default.
	Trust Trust `json:"trust,omitempty"`
	// TTL is 24h by default.
	TTL Duration `json:"ttl,omitempty"`
}

// Token is a node token, and the id that revokes it.
type Token struct {
	ID    string `json:"id"`
	Token string `json:"token"`
}

// LogOptions selects a task's output.
type LogOptions struct {
	// Follow waits for more until the task has finished.
	Follow bool `json:"follow,omitempty" msgpack:"f"`
	// Previous selects the attempt before the latest.
	Previous bool `json:"previous,omitempty" msgpack:"p"`
	// TailLines, if above 0, starts that many lines from the end.
	TailLines int64 `json:"tailLines,omitempty" msgpack:"t"`
}

// LogErrorTrailer is the HTTP trailer that says, query-escaped, why a task's output was cut short.
const LogErrorTrailer = "Berth-Error"
