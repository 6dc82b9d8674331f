package api

import metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

// Revocation bars something from the cluster, and stops what depends on it.
type Revocation struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata"`
	Spec              RevocationSpec `json:"spec"`
}

// RevocationType says what a Revocation's value names.
type RevocationType string

// What can be revoked.
const (
	RevokeNode     RevocationType = "node"
	RevokePackage  RevocationType = "package"
	RevokeSigner   RevocationType = "signer"
	RevokeArtifact RevocationType = "artifact"
	RevokeUser     RevocationType = "user"
	RevokeToken    RevocationType = "token"
)

// RevocationSpec cannot change once it is stored.
type RevocationSpec struct {
	// Type is node, package, signer, artifact, user or token.
	Type RevocationType `json:"type"`
	// Value is a node's or user's name, a package, a signer's key, an artifact's sha256, or a token's id.
	Value string `json:"value"`
}
