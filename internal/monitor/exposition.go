package monitor

import (
	"slices"
	"strings"

	model "github.com/prometheus/client_model/go"
	"github.com/prometheus/common/expfmt"
)

// page holds the series of one scrape, and hands them straight to Prometheus's encoder. A registry would
// hash and sort each of a hundred thousand series at every scrape, and would put the labels in another order.
type page struct{ families []*model.MetricFamily }

// family is all the series that have one name.
type family struct{ *model.MetricFamily }

type labels []*model.LabelPair

// with leaves l as it is, since many series share it.
func (l labels) with(name, value string) labels {
	return append(slices.Clip(l), &model.LabelPair{Name: &name, Value: &value})
}

func (p *page) add(kind model.MetricType, name, help string) family {
	f := &model.MetricFamily{Name: new("topicfs_" + name), Help: &help, Type: &kind}
	p.families = append(p.families, f)
	return family{f}
}

func (p *page) gauge(name, help string) family   { return p.add(model.MetricType_GAUGE, name, help) }
func (p *page) counter(name, help string) family { return p.add(model.MetricType_COUNTER, name, help) }

func (p *page) histogram(name, help string, series *model.Metric) {
	p.add(model.MetricType_HISTOGRAM, name, help).Metric = []*model.Metric{series}
}

func (f family) setFloat(l labels, value float64) {
	series := &model.Metric{Label: l}
	if f.GetType() == model.MetricType_GAUGE {
		series.Gauge = &model.Gauge{Value: &value}
	} else {
		series.Counter = &model.Counter{Value: &value}
	}
	f.Metric = append(f.Metric, series)
}

func (f family) set(l labels, value int64) { f.setFloat(l, float64(value)) }

func (f family) setFlag(l labels, value bool) {
	if value {
		f.set(l, 1)
	} else {
		f.set(l, 0)
	}
}

// text leaves out the families that have no series.
func (p *page) text() (string, error) {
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
