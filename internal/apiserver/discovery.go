package apiserver

import (
	"maps"
	"net/http"
	"runtime"
	"slices"
	"strings"

	authenticationv1 "k8s.io/api/authentication/v1"
	authorizationv1 "k8s.io/api/authorization/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/version"

	"berth.dev/berth/api"
)

// kubernetesMinor is the release of Kubernetes whose API conventions the server follows.
const kubernetesMinor = "34"

func prefixOf(group string) string {
	if group == "" {
		return corePrefix
	}
	return "/apis/" + group + "/" + api.Version
}

// fixedRoutes has, by path, the handlers of what is not a stored resource.
func fixedRoutes() map[string]map[string]handler {
	routes := map[string]map[string]handler{}
	get := func(path string, h handler) { routes[path] = map[string]handler{http.MethodGet: h} }
	constant := func(value any) handler {
		return func(c *call) error { return writeJSON(c.w, http.StatusOK, value) }
	}

	get("/version", constant(version.Info{
		Major: "1", Minor: kubernetesMinor, GitVersion: "v1." + kubernetesMinor + ".0+berth",
		GoVersion: runtime.Version(), Compiler: runtime.Compiler, Platform: runtime.GOOS + "/" + runtime.GOARCH,
	}))
	get("/api", constant(metav1.APIVersions{Kind: "APIVersions", Versions: []string{api.Version}}))
	get("/livez", (*call).live)
	get("/healthz", (*call).live)
	get("/readyz", (*call).ready)
	get("/openapi/v2", (*call).openAPIV2)
	for path, h := range monitoringRoutes() {
		get(path, h)
	}
	get(openAPIPrefix, (*call).openAPIIndex)
	for _, group := range []string{"", api.Group} {
		get(prefixOf(group), func(c *call) error { return writeJSON(c.w, http.StatusOK, resourceList(group, c.discovered(group)...)) })
		get(openAPIPrefix+prefixOf(group), func(c *call) error { return c.openAPI(group) })
	}
	for group, reviews := range map[string]map[string]handler{
		authenticationv1.GroupName: {"SelfSubjectReview": (*call).whoAmI},
		authorizationv1.GroupName:  {"SelfSubjectAccessReview": (*call).canI, "SelfSubjectRulesReview": (*call).whatCanI},
	} {
		var resources []metav1.APIResource
		for _, kind := range slices.Sorted(maps.Keys(reviews)) {
			plural := strings.ToLower(kind) + "s"
			resources = append(resources, metav1.APIResource{Name: plural, Kind: kind, Verbs: []string{verbCreate}})
			routes[prefixOf(group)+"/"+plural] = map[string]handler{http.MethodPost: reviews[kind]}
		}
		get(prefixOf(group), constant(resourceList(group, resources...)))
	}

	groups := metav1.APIGroupList{Kind: "APIGroupList", APIVersion: "v1"}
	for _, name := range []string{api.Group, authenticationv1.GroupName, authorizationv1.GroupName} {
		only := metav1.GroupVersionForDiscovery{GroupVersion: name + "/" + api.Version, Version: api.Version}
		group := metav1.APIGroup{Name: name, Versions: []metav1.GroupVersionForDiscovery{only}, PreferredVersion: only}
		groups.Groups = append(groups.Groups, group)
		group.Kind, group.APIVersion = "APIGroup", "v1"
		get("/apis/"+name, constant(group))
	}
	get("/apis", constant(groups))
	return routes
}

func resourceList(group string, resources ...metav1.APIResource) metav1.APIResourceList {
	return metav1.APIResourceList{
		Kind: "APIResourceList", APIVersion: "v1", APIResources: resources,
		GroupVersion: metav1.GroupVersion{Group: group, Version: api.Version}.String(),
	}
}

// described lists the routes of a group that have Kubernetes' shape.
func (s *Server) described(group string) (targets []target) {
	for _, resource := range api.Resources {
		for _, sub := range []string{"", "scale", "status"} {
			if t := (target{resource: resource, sub: sub}); resource.Group == group && s.routes[t.path()] != nil {
				targets = append(targets, t)
			}
		}
	}
	return targets
}

func (s *Server) discovered(group string) (resources []metav1.APIResource) {
	for _, t := range s.described(group) {
		resource := metav1.APIResource{
			Name: t.path(), Namespaced: t.resource.Namespaced, Kind: string(t.resource.Kind),
			Verbs: slices.Sorted(maps.Keys(s.routes[t.path()])),
		}
		switch t.sub {
		case "":
			resource.SingularName, resource.ShortNames = t.resource.Singular(), t.resource.ShortNames
			if t.resource.Kind == api.KindWorkload || t.resource.Kind == api.KindTask {
				resource.Categories = []string{"all"}
			}
		case "scale":
			resource.Group, resource.Version, resource.Kind = scaleKind.Group, scaleKind.Version, scaleKind.Kind
		}
		resources = append(resources, resource)
	}
	return resources
}
