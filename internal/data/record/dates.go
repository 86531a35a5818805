package record

import "math"

// Period is the dates from Since on and before Until, in epoch milliseconds. A record with
// no timestamp counts as dated before 1970.
type Period struct{ Since, Until int64 }

// AllTime is the period that has every record.
var AllTime = Period{Since: math.MinInt64, Until: math.MaxInt64}

// Before returns the period of all dates before timestamp.
func Before(timestamp int64) Period { return Period{Since: AllTime.Since, Until: timestamp} }

// Has reports whether a date lies in the period.
func (p Period) Has(timestamp int64) bool {
	return p.Since <= timestamp && (timestamp < p.Until || p.Until == AllTime.Until)
}

// HasAll reports whether all of the dates lie in the period.
func (p Period) HasAll(d Dates) bool { return d.Any && p.Has(d.Earliest) && p.Has(d.Latest) }

// MayHaveSome reports whether any of the dates can lie in the period.
func (p Period) MayHaveSome(d Dates) bool {
	return d.Any && p.Has(max(d.Earliest, p.Since)) && d.Latest >= p.Since
}

// Range is the records that have an offset from From on and below To, and a date in Period.
type Range struct {
	From, To int64
	Period   Period
}

// Offsets returns the range of all records with offsets in [from, to), whatever their dates.
func Offsets(from, to int64) Range { return Range{From: from, To: to, Period: AllTime} }

// Dates sums up the timestamps of records that follow each other. The zero value has none.
type Dates struct {
	Any      bool  `json:"any,omitempty"`
	Earliest int64 `json:"earliest,omitempty"`
	Latest   int64 `json:"latest,omitempty"`
	// Unordered means that some record is dated earlier than one before it.
	Unordered bool `json:"unordered,omitempty"`
}

// Add takes in the next record's timestamp.
func (d *Dates) Add(timestamp int64) {
	switch {
	case !d.Any:
		*d = Dates{Any: true, Earliest: timestamp, Latest: timestamp}
	case timestamp >= d.Latest:
		d.Latest = timestamp
	default:
		d.Earliest, d.Unordered = min(d.Earliest, timestamp), true
	}
}

// Join takes in the dates of the records that come next.
func (d *Dates) Join(next Dates) {
	if !d.Any {
		*d = next
	} else if next.Any {
		d.Unordered = d.Unordered || next.Unordered || next.Earliest < d.Latest
		d.Earliest = min(d.Earliest, next.Earliest)
		d.Latest = max(d.Latest, next.Latest)
	}
}

// HasRecordIn reports whether any record of a batch with a sound checksum is dated in the period.
// A batch that cannot be decoded may have one.
func (b Batch) HasRecordIn(period Period) bool {
	var d Decoder
	defer d.Release()
	d.Reset(b)
	var r Record
	for d.Next(&r) {
		if period.Has(r.Timestamp) {
			return true
		}
	}
	return d.Err() != nil
}

// NoEnd, as the end of a range, takes in every record that is yet to come.
const NoEnd = math.MaxInt64
