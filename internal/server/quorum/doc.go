// Package quorum keeps one server's copy of the state in step with the others'
// through Raft. It owns the data directory, how a cluster first forms, who its
// members are, elections, writes, linearizable reads and the size of the log.
//
// Beside Raft's own connections, servers ask each other for a report. Every
// decision here is a pure function of those reports.
package quorum
