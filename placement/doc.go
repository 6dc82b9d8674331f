// Package placement decides which node a task runs on, which GPUs, ports and devices it gets
// there, and why work that fits nowhere waits.
//
// It does no I/O and reads no clock: the same calls in the same order give the same answers.
// [Request], [Room] and [Usage] are the arithmetic of one node. An [Engine] holds a cluster and
// its queue of waiting work. [Simulate] runs an Engine over a set of API objects.
package placement
