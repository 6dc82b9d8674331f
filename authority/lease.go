package authority

import "time"

// leaseMargin covers clocks that run at different rates, and the time that a kill takes.
const leaseMargin = 2 * time.Second

// LeaseLapsed is when an exclusive task is surely gone, if no lease was granted after lastGrant.
// A node counts a lease from when it sent the renewal, which is before the grant.
func LeaseLapsed(lastGrant time.Time, lease time.Duration) time.Time {
	return lastGrant.Add(lease + leaseMargin)
}
