package history

import (
	"fmt"
	"slices"
	"time"
)

// A repeating timer is one write that arrives many times. Each delivery says which time it is for, and counts as a record of its own.

// identity tells the deliveries of a repeating timer apart. For any other record it is the ID.
func (r Record) identity() string {
	if r.ForMs == 0 {
		return r.ID
	}
	return fmt.Sprintf("%s for %d", r.ID, r.ForMs)
}

// dueOf returns the time that a delivery of w was due.
func (w *Write) dueOf(r Record) time.Time {
	if w.Every == 0 {
		return w.Due
	}
	return time.UnixMilli(r.ForMs)
}

// ExpectRepeat demands that a repeating timer is delivered for some time from now on.
func (h *History) ExpectRepeat(w *Write) { h.record(func() { w.repeatsAfter = time.Now() }) }

// HasRepeated reports whether a consumer has got the delivery that ExpectRepeat demands.
func (h *History) HasRepeated(w *Write) (has bool) {
	h.record(func() {
		has = slices.ContainsFunc(h.consumers, func(c *Consumer) bool {
			return slices.ContainsFunc(c.reads[w.Partition], func(r read) bool {
				return r.ID == w.ID && r.ForMs >= w.repeatsAfter.UnixMilli()
			})
		})
	})
	return has
}

// checkRepeats judges the deliveries of each repeating timer on each replica of a target.
func (c *checker) checkRepeats(log Log) {
	for _, w := range c.writes {
		if w.Every == 0 || w.Partition != log.Partition {
			continue
		}
		for _, replica := range log.Replicas {
			c.checkRhythm(w, slices.DeleteFunc(slices.Clone(replica.Committed), func(r Record) bool { return r.ID != w.ID }))
		}
	}
}

// checkRhythm goes by the stamps, which are the times of delivery. The time of each delivery was chosen when the one before it was
// fired: after the stamp of the last but one, and no later than the stamp of the last.
func (c *checker) checkRhythm(w *Write, deliveries []Record) {
	everyMs := w.Every.Milliseconds()
	for i, r := range deliveries {
		switch sinceFirstMs := r.ForMs - w.Due.UnixMilli(); {
		case sinceFirstMs < 0 || sinceFirstMs%everyMs != 0:
			c.report(Phantom, "%s is not one of the timer's times", r.identity())
		case i == 0 && sinceFirstMs > 0 && !w.ByCalendar:
			c.report(Lost, "%s is the timer's first delivery, and not for its first time", r.identity())
		case i > 0 && r.ForMs-everyMs > deliveries[i-1].TimestampMs:
			c.report(Lost, "%s passes over a time that had not been missed", r.identity())
		case i > 0 && r.ForMs < deliveries[i-1].ForMs:
			c.report(Reordered, "%s follows a later time", r.identity())
		case i > 1 && r.ForMs <= deliveries[i-2].TimestampMs:
			c.report(CaughtUp, "%s is for a time that had passed two deliveries before", r.identity())
		}
	}

	repeated := len(deliveries) > 0 && deliveries[len(deliveries)-1].ForMs >= w.repeatsAfter.UnixMilli()
	if !w.repeatsAfter.IsZero() && !repeated {
		c.report(Lost, "%s has stopped repeating, after %d deliveries", w.ID, len(deliveries))
	}
}
