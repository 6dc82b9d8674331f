package api

import "time"

// UserRequest asks for a user's credential.
type UserRequest struct {
	Name string `json:"name"`
	// Role is viewer, operator or admin.
	Role string `json:"role"`
	// Namespace, unless it is empty, is the only one in which the role holds.
	Namespace string `json:"namespace,omitempty"`
	// TTL is a year by default.
	TTL Duration `json:"ttl,omitempty"`
}

// UserCredential is a user's certificate and key, in PEM. The cluster keeps no copy.
type UserCredential struct {
	Certificate string    `json:"certificate"`
	Key         string    `json:"key"`
	Expires     time.Time `json:"expires"`
}
