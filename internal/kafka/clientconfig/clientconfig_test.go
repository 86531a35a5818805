package clientconfig

import (
	"slices"
	"strings"
	"testing"
	"time"
)

func TestPropertiesAreRefusedWithoutTheirValues(t *testing.T) {
	const sasl, ssl = "security.protocol=sasl_plaintext\n", "security.protocol=ssl\n"
	for text, cause := range map[string]string{
		"# note\nUSER=secret":                                  "has no client setting",
		ssl + `ssl.keystore.password=secret\:`:                 "line 2 (ssl.keystore.password): the value is ambiguous",
		"ssl.truststore.type=PEM\nsasl.password=secret\\n":     "line 2 (sasl.password): the value is ambiguous",
		"ssl.truststore.type=PEM\nsasl.password=secreté":       "line 2 (sasl.password): the value is ambiguous",
		"# note\nsecret":                                       "line 2: it is not of the form",
		"sasl.password secret=":                                "line 1: it is not of the form",
		"sasl.password:secret=":                                "line 1: it is not of the form",
		"security.protocol=secret":                             "one of plaintext, ssl",
		"sasl.password=secret":                                 "(sasl.password): topicfs cannot honour",
		"ssl.ca.location=secret":                               "(ssl.ca.location): topicfs cannot honour",
		"SSL_secret=":                                          "line 1: topicfs cannot honour",
		"message.timeout.ms=secret":                            "milliseconds",
		"delivery.timeout.ms=-1":                               "milliseconds",
		sasl + "sasl.mechanism=secret":                         "one of PLAIN",
		sasl + "sasl.password=secret":                          "SASL needs",
		sasl + "sasl.mechanism=PLAIN\nsasl.jaas.config=secret": "PlainLoginModule",
		ssl + "ssl.truststore.location=secret":                 "no such file",
		ssl + "ssl.truststore.certificates=secret":             "no certificate",
		ssl + "ssl.keystore.key=secret":                        "a certificate and its key",
		ssl + "ssl.enabled.protocols=secret":                   "TLSv1.2",
		ssl + "ssl.key.password=secret":                        "cannot honour",
		ssl + "ssl.crl.location=secret":                        "cannot honour",
		ssl + "ssl.ca.location=secret":                         "no such file",
		ssl + "ssl.ca.location=" + t.TempDir():                 "no certificate",
		ssl + "ssl.key.location=secret":                        "needs ssl.certificate.location",
		ssl + "enable.ssl.certificate.verification=secret":     "one of true",
	} {
		_, err := Parse([]byte(text), Files{})
		if err == nil || !strings.Contains(err.Error(), cause) || strings.Contains(err.Error(), "secret") {
			t.Errorf("%q gave %v, want %q and no secret", text, err, cause)
		}
	}
}

func TestOtherPropertiesAreIgnored(t *testing.T) {
	o, err := Parse([]byte("\ufefflinger.ms=5\r\n\n delivery.timeout.ms = 1500\r\nc2VjcmV0==\nclient.id=me\nssl.endpoint.identification.algorithm="), nil)
	if want := []string{"line 1 (linger.ms)", "line 4"}; err != nil || !slices.Equal(o.Ignored, want) {
		t.Errorf("ignored %q (%v), want %q", o.Ignored, err, want)
	}
	if o.WriteTimeout != 1500*time.Millisecond || len(o.Client) != 1 {
		t.Errorf("got a time-out of %v and %d client options", o.WriteTimeout, len(o.Client))
	}
}

func TestEachKindOfFileIsReadAsItsOwnClientsDo(t *testing.T) {
	for text, want := range map[string]string{
		`client.id: a\:b\u00e9`:                                              "a:bé",
		"! note \\\nclient.id : a\\\r\n   b\r\nx=y\r\n":                      "ab",
		"client.id a\\\\\nx=y":                                               `a\`,
		"ssl.truststore.type=PEM\nclient.id=a\\tb${x}":                       "a\tb${x}",
		"ssl.truststore.type=PEM\nclient.id=\xe9":                            "é",
		"# café in C:\\kafka\nclient.id: a":                                  "a",
		"sasl.username=u\nclient.id=DOMAIN\\name":                            `DOMAIN\name`,
		"bootstrap.servers=a\\:9092\nclient.id=a":                            "a",
		"\xff\xfec\x00l\x00i\x00e\x00n\x00t\x00.\x00i\x00d\x00:\x00\xe9\x00": "é",
		`client.id=é`: `é`,
		"sasl.password=x\nclient.id=a\\:b\\\nlinger.ms=1": `a\:b\`,
	} {
		if ps, err := parseProperties([]byte(text), nil); err != nil || ps["client.id"].value != want {
			t.Errorf("%q gave %q (%v), want %q", text, ps["client.id"].value, err, want)
		}
	}
}

func TestJAASOptionsMayBeQuotedInAnyWay(t *testing.T) {
	const module = "org.apache.kafka.common.security.plain.PlainLoginModule required "
	for options, want := range map[string]string{
		`username="u" password="a \"b\" \\ username=c;";`: `a "b" \ username=c;`,
		`password='a"b' serviceName=kafka username = u ;`: `a"b`,
		`username=u password=plain;`:                      "plain",
	} {
		if user, password, err := jaasAccount(property{value: module + options}); err != nil || user != "u" || password != want {
			t.Errorf("%s gave %q and %q (%v), want %q", options, user, password, err, want)
		}
	}
}

func TestLinesMayEndInAnyWay(t *testing.T) {
	for _, end := range []string{"\n", "\r\n", "\r"} {
		for text, want := range map[string]string{
			"# note\nsecurity.protocol=ssl\nclient.id=a\\\n  b\n":               "ab",
			"# note\nsecurity.protocol=ssl\nclient.id=a\\n\nsasl.username=me\n": `a\n`,
		} {
			ps, err := parseProperties([]byte(strings.ReplaceAll(text, "\n", end)), nil)
			if protocol := ps["security.protocol"]; err != nil || protocol.value != "ssl" || protocol.line != 2 || ps["client.id"].value != want {
				t.Errorf("%q with the line end %q gave %v (%v)", text, end, ps, err)
			}
		}
	}
}

func TestMisreadSecuritySettingsAreNeverIgnored(t *testing.T) {
	const cannotHonour, misplaced = "line 2: topicfs cannot honour", "security.protocol must be a key"
	for line, cause := range map[string]string{
		`"security.protocol"="ssl"`:            misplaced,
		"Security.Protocol=SSL":                misplaced,
		`"sasl.password"=x`:                    cannotHonour,
		"sslEnabled=true":                      cannotHonour,
		"security-protocol=ssl":                misplaced,
		"securityProtocol=ssl":                 misplaced,
		"\ufeffsecurity.protocol=ssl":          misplaced,
		"-X security.protocol=ssl":             misplaced,
		"export KAFKA_SECURITY_PROTOCOL=SSL":   misplaced,
		"client.id=a, security.protocol=ssl":   misplaced,
		"acks=1\u2028security.protocol=ssl":    misplaced,
		"client.id:a\\\nsecurity.protocol=ssl": misplaced,
		"client.id=a\\\nsecurity.protocol=ssl": "ambiguous",
		"s\x00e\x00c\x00=\x00s\x00":            "UTF-16",
	} {
		_, err := Parse([]byte("linger.ms=5\n"+line), nil)
		if err == nil || !strings.Contains(err.Error(), cause) {
			t.Errorf("%q gave %v, want %q", line, err, cause)
		}
	}
	const harmless = "# security.protocol=ssl\ndebug=security,broker\nclient.id=lossless-ssl\nx.lossless=1\n"
	if _, err := Parse([]byte(harmless), nil); err != nil {
		t.Errorf("%q gave %v", harmless, err)
	}
}
