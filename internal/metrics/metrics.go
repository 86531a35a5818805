// Package metrics writes Prometheus's text format. It gives the series straight to Prometheus's
// encoder, since a registry would hash and sort each of a hundred thousand at every scrape.
package metrics

import (
	"strings"

	model "github.com/prometheus/client_model/go"
	"github.com/prometheus/common/expfmt"

	"topicfs/internal/histogram"
)

// Labels may be shared by many series.
type Labels []*model.LabelPair

// With returns l with one more label.
func (l Labels) With(name, value string) Labels {
	return append(l[:len(l):len(l)], &model.LabelPair{Name: &name, Value: &value})
}

// Page is the families of one scrape. The zero value is ready to use.
type Page struct{ families []*model.MetricFamily }

// Family is the series of one name.
type Family struct{ *model.MetricFamily }

func (p *Page) add(kind model.MetricType, name, help string) Family {
	f := &model.MetricFamily{Name: new("topicfs_" + name), Help: &help, Type: &kind}
	p.families = append(p.families, f)
	return Family{f}
}

// Gauge adds a family, whose name gets the prefix topicfs_.
func (p *Page) Gauge(name, help string) Family { return p.add(model.MetricType_GAUGE, name, help) }

// Counter is like Gauge.
func (p *Page) Counter(name, help string) Family { return p.add(model.MetricType_COUNTER, name, help) }

// Histogram adds a family of one series, in seconds.
func (p *Page) Histogram(name, help string, s histogram.Snapshot) {
	h := &model.Histogram{SampleCount: &s.UpTo[len(histogram.Bounds)], SampleSum: new(s.Sum.Seconds())}
	for i, bound := range histogram.Bounds {
		h.Bucket = append(h.Bucket, &model.Bucket{UpperBound: new(bound.Seconds()), CumulativeCount: &s.UpTo[i]})
	}
	p.add(model.MetricType_HISTOGRAM, name, help).Metric = []*model.Metric{{Histogram: h}}
}

// Set adds a series.
func (f Family) Set(labels Labels, value float64) {
	m := &model.Metric{Label: labels}
	if f.GetType() == model.MetricType_GAUGE {
		m.Gauge = &model.Gauge{Value: &value}
	} else {
		m.Counter = &model.Counter{Value: &value}
	}
	f.Metric = append(f.Metric, m)
}

// Count is Set for a whole number.
func (f Family) Count(labels Labels, value int64) { f.Set(labels, float64(value)) }

// Flag is Set for 1 or 0.
func (f Family) Flag(labels Labels, value bool) {
	if value {
		f.Set(labels, 1)
	} else {
		f.Set(labels, 0)
	}
}

// Text leaves out the families that have no series.
func (p *Page) Text() (string, error) {
	var text strings.Builder
	for _, f := range p.families {
		if len(f.Metric) == 0 {
			continue
		}
		if _, err := expfmt.MetricFamilyToText(&text, f); err != nil {
			return "", err
		}
	}
	return text.String(), nil
}
