package cluster

import (
	"slices"
	"strings"
	"testing"
	"time"
)

func TestPropertiesAreRefusedWithoutTheirValues(t *testing.T) {
	const sasl, ssl = "security.protocol=sasl_plaintext\n", "security.protocol=ssl\n"
	for text, cause := range map[string]string{
		"# note\nsecret":                                   "line 2: it is not of the form",
		"sasl.password secret=":                            "line 1: it is not of the form",
		"sasl.password:secret=":                            "line 1: it is not of the form",
		"security.protocol=secret":                         "one of plaintext, ssl",
		"sasl.password=secret":                             "(sasl.password): topicfs cannot honour",
		"ssl.ca.location=secret":                           "(ssl.ca.location): topicfs cannot honour",
		"SSL_secret=":                                      "line 1: topicfs cannot honour",
		"message.timeout.ms=secret":                        "milliseconds",
		"delivery.timeout.ms=-1":                           "milliseconds",
		sasl + "sasl.mechanism=secret":                     "one of PLAIN",
		sasl + "sasl.password=secret":                      "SASL needs",
		ssl + "ssl.key.password=secret":                    "cannot honour",
		ssl + "ssl.crl.location=secret":                    "cannot honour",
		ssl + "ssl.ca.location=secret":                     "no such file",
		ssl + "ssl.ca.location=" + t.TempDir():             "no certificate",
		ssl + "ssl.key.location=secret":                    "needs ssl.certificate.location",
		ssl + "enable.ssl.certificate.verification=secret": "one of true",
	} {
		_, err := new(Options).applyProperties(text, map[string][]byte{})
		if err == nil || !strings.Contains(err.Error(), cause) || strings.Contains(err.Error(), "secret") {
			t.Errorf("%q gave %v, want %q and no secret", text, err, cause)
		}
	}
}

func TestOtherPropertiesAreIgnored(t *testing.T) {
	var o Options
	ignored, err := o.applyProperties("\ufefflinger.ms=5\r\n\n delivery.timeout.ms = 1500\r\nc2VjcmV0==\nclient.id=me", nil)
	if want := []string{"line 1 (linger.ms)", "line 4"}; err != nil || !slices.Equal(ignored, want) {
		t.Errorf("ignored %q (%v), want %q", ignored, err, want)
	}
	if o.WriteTimeout != 1500*time.Millisecond || len(o.Client) != 1 {
		t.Errorf("got a time-out of %v and %d client options", o.WriteTimeout, len(o.Client))
	}
}
