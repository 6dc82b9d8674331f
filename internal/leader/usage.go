package leader

import "berth.dev/berth/api"

// Measure adds to a node's usage what the machine last reported of itself.
func (l *Leader) Measure(node *api.NodeUsage) {
	l.fleet.mu.Lock()
	defer l.fleet.mu.Unlock()
	if m := l.fleet.members[node.Name]; m != nil {
		node.Load, node.FreeMemory = m.vitals.Load, m.vitals.FreeMemory
		node.TakeReadings(m.gpus)
	}
}
