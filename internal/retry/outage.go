package retry

import (
	"log/slog"
	"sync"
	"time"
)

// routineFailures is how many failures in a row are not worth a line in the log.
const routineFailures = 1

// Outage logs once that a service is unavailable, however many clients notice, and once that it is back.
type Outage struct {
	service string
	log     *slog.Logger

	mu sync.Mutex
	// waiting counts the clients that have failed and had no answer since.
	waiting int
	// since is zero unless the last line logged says that the service is unavailable.
	since time.Time
}

// NewOutage returns the outage log of a service.
func NewOutage(service string, log *slog.Logger) *Outage { return &Outage{service: service, log: log} }

// Ongoing reports whether any client is waiting for the service.
func (o *Outage) Ongoing() bool {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.waiting > 0
}

// Client is one user of a service. It is for one goroutine at a time.
type Client struct {
	outage  *Outage
	waiting bool
}

// NewClient returns a client, which must be closed.
func (o *Outage) NewClient() *Client { return &Client{outage: o} }

// Failed reports that a request has now failed so many times in a row.
func (c *Client) Failed(cause error, failures int) {
	if c.waiting || failures <= routineFailures {
		return
	}
	c.waiting = true
	o := c.outage
	o.mu.Lock()
	defer o.mu.Unlock()
	o.waiting++
	if o.since.IsZero() {
		o.since = time.Now()
		o.log.Warn(o.service+" is unavailable; retrying until it is back", "cause", cause.Error())
	}
}

// Answered reports that a request has succeeded. The outage is over once no client waits.
func (c *Client) Answered() { c.stopWaiting(true) }

// Close gives up waiting.
func (c *Client) Close() { c.stopWaiting(false) }

func (c *Client) stopWaiting(answered bool) {
	if !c.waiting {
		return
	}
	c.waiting = false
	o := c.outage
	o.mu.Lock()
	defer o.mu.Unlock()
	o.waiting--
	if o.waiting > 0 {
		return
	}
	if answered {
		o.log.Info(o.service+" is back", "after", time.Since(o.since).Round(time.Millisecond))
	}
	o.since = time.Time{}
}
