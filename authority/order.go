package authority

import "slices"

// Cycle looks for workloads that wait for each other, starting from those that changed.
// It returns the loop with its first name repeated at the end, or nil.
func Cycle(changed []string, after func(workload string) []string) []string {
	var path []string
	onPath := map[string]bool{} // false once a workload is known to be clear
	var visit func(string) []string
	visit = func(name string) []string {
		if open, seen := onPath[name]; open {
			return append(path[slices.Index(path, name):], name)
		} else if seen {
			return nil
		}
		onPath[name], path = true, append(path, name)
		for _, prerequisite := range after(name) {
			if loop := visit(prerequisite); loop != nil {
				return loop
			}
		}
		onPath[name], path = false, path[:len(path)-1]
		return nil
	}
	for _, name := range changed {
		if loop := visit(name); loop != nil {
			return loop
		}
	}
	return nil
}

// Reaches returns a wanted workload that the given one waits for, however indirectly, or "".
func Reaches(from string, after func(workload string) []string, wanted func(workload string) bool) string {
	seen := map[string]bool{}
	for next := slices.Clone(after(from)); len(next) > 0; next = next[1:] {
		if name := next[0]; wanted(name) {
			return name
		} else if !seen[name] {
			seen[name], next = true, append(next, after(name)...)
		}
	}
	return ""
}
