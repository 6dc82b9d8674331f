package cli

import (
	"regexp"
	"strings"
	"sync"

	"berth.dev/berth/api"
)

// kubernetesSubject matches how a Kubernetes status begins: its resource, any group, any name, and the verdict.
// It is matched in text, because a Commit's message keeps only that.
var kubernetesSubject = sync.OnceValue(func() *regexp.Regexp {
	return regexp.MustCompile(`(?:Operation cannot be fulfilled on )?\b([A-Za-z]+)(?:\.berth\.dev)?((?: "[^"]*")?)(: | is forbidden: | is invalid| not found| already exists)`)
})

// validationPattern matches the examples and the regular expression that Kubernetes puts after a rule for names.
var validationPattern = sync.OnceValue(func() *regexp.Regexp {
	return regexp.MustCompile(` \(e\.g\. (?:'[^']*', +(?:or )?)+regex used for validation is '[^']*'\)`)
})

// nextSteps has what to do about a refusal, by a part of its cause. Other causes say that themselves.
var nextSteps = [][2]string{
	{"this name was used for another plan", "Give another --name, or none"},
	{", not at the parent ", "`berth history` shows what has changed since. Review it, and give the new version with --parent"},
	{" holds the catalog", "`berth get commits` shows how far that commit is, and `berth abort` ends it"},
	{"it has not finished", "`berth abort` ends a commit that is not committed yet, and a later commit supersedes one that is"},
	{"it is being deleted", "Run the command again when it is gone; `berth describe` shows what it waits for"},
	{"it changed meanwhile", "Run the command again"},
	{": a viewer ", "An admin gives another role with `berth user create`"},
	{": that is for admins", "Ask an admin, or pass an admin's --kubeconfig"},
	{": the role holds only in namespace", "Pass that namespace with -n, or ask an admin for a wider role"},
}

// plainWords says what the API's errors say, without the wording that it keeps for Kubernetes' clients.
func plainWords(text string) string {
	subject := kubernetesSubject()
	text = subject.ReplaceAllStringFunc(text, func(match string) string {
		parts := subject.FindStringSubmatch(match)
		word, name, verdict := parts[1], parts[2], parts[3]
		resource, known := api.FindResource(strings.ToLower(word))
		switch {
		case !known && !strings.Contains(match, api.Group), verdict == ": " && !strings.HasPrefix(match, "Operation "):
			return match
		case verdict == " is forbidden: " && name == "":
			return ""
		case name == "": // any other status quotes a name, so the word is somebody's file or program
			return match
		case verdict == " is forbidden: ":
			verdict = ": "
		}
		if known {
			word = resource.Singular()
		}
		return strings.ToLower(strings.TrimSuffix(word, "s")) + name + verdict
	})
	return strings.NewReplacer(
		"forbidden: user ", "user ",
		"the object has been modified; read it again and apply your change to that", "it changed meanwhile",
		"a lowercase RFC 1123 subdomain must consist of lower case alphanumeric characters", "must have only lower-case letters, digits",
		"a lowercase RFC 1123 label must consist of lower case alphanumeric characters", "must have only lower-case letters, digits",
		"must start and end with an alphanumeric character", "must start and end with a letter or digit",
	).Replace(validationPattern().ReplaceAllString(text, ""))
}

// withNextStep adds a line to the text of a refusal.
func withNextStep(text string) string {
	for _, step := range nextSteps {
		if strings.Contains(text, step[0]) {
			return text + "\n" + step[1]
		}
	}
	return text
}
