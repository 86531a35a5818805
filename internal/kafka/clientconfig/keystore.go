package clientconfig

import (
	"bytes"
	"cmp"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"regexp"
	"strings"

	"github.com/pavlo-v-chernykh/keystore-go/v4"
	"software.sslmate.com/src/go-pkcs12"
)

// Java keeps certificates and keys in stores of three kinds: PEM, JKS and PKCS12. The content of a store
// shows its kind, so ssl.truststore.type and ssl.keystore.type are not needed.

var (
	jksMagic = []byte{0xfe, 0xed, 0xfe, 0xed}
	pemEdge  = regexp.MustCompile(`-----(BEGIN|END) [A-Z0-9 ]+-----`)
)

// inlinePEM returns the PEM text in a property's value. Continued lines are joined without their line ends,
// so it puts back those that PEM needs around BEGIN and END.
func inlinePEM(p property) []byte { return []byte(pemEdge.ReplaceAllString(p.value, "\n$0\n")) }

func isPEM(store []byte) bool { return bytes.Contains(store, []byte("-----BEGIN ")) }

func appendPEM(dst []byte, kind string, der []byte) []byte {
	return append(dst, pem.EncodeToMemory(&pem.Block{Type: kind, Bytes: der})...)
}

// takeTrustStore returns the authorities that ssl.truststore names, or nil if it is not set.
func (ps properties) takeTrustStore() (*x509.CertPool, error) {
	location := ps.take("ssl.truststore.location")
	inline := ps.take("ssl.truststore.certificates")
	password := ps.take("ssl.truststore.password").value
	ps.take("ssl.truststore.type")
	given := inline
	certificates := inlinePEM(inline)
	if location.value != "" {
		store, err := location.readFile()
		if err != nil {
			return nil, err
		}
		certificates, err = trustedPEM(store, password)
		if err != nil {
			return nil, location.refuse("cannot open the store; check ssl.truststore.password: %v", err)
		}
		given = location
	} else if inline.value == "" {
		return nil, nil
	}
	roots := x509.NewCertPool()
	if !roots.AppendCertsFromPEM(certificates) {
		return nil, given.refuse("it holds no certificate")
	}
	return roots, nil
}

func trustedPEM(store []byte, password string) (certificates []byte, err error) {
	if isPEM(store) {
		return store, nil
	}
	if bytes.HasPrefix(store, jksMagic) {
		jks := keystore.New()
		err = jks.Load(bytes.NewReader(store), []byte(password))
		for _, alias := range jks.Aliases() {
			if entry, err := jks.GetTrustedCertificateEntry(alias); err == nil {
				certificates = appendPEM(certificates, "CERTIFICATE", entry.Certificate.Content)
			}
		}
		if password == "" && certificates != nil { // With no password, Java too skips the check of the store's integrity.
			err = nil
		}
		return certificates, err
	}
	trusted, err := pkcs12.DecodeTrustStore(store, password)
	if err != nil {
		// The file may be a key store that serves as the trust store too.
		_, leaf, chain, keyStoreErr := pkcs12.DecodeChain(store, password)
		if keyStoreErr != nil {
			return nil, err
		}
		trusted = append(chain, leaf)
	}
	for _, certificate := range trusted {
		certificates = appendPEM(certificates, "CERTIFICATE", certificate.Raw)
	}
	return certificates, nil
}

// takeKeyStore returns the client's certificate that ssl.keystore names, or nil if it is not set.
func (ps properties) takeKeyStore() ([]tls.Certificate, error) {
	location := ps.take("ssl.keystore.location")
	key := ps.take("ssl.keystore.key")
	ps.take("ssl.keystore.type")
	given := key
	both := append(inlinePEM(ps.take("ssl.keystore.certificate.chain")), inlinePEM(key)...)
	if location.value != "" {
		store, err := location.readFile()
		if err != nil {
			return nil, err
		}
		password := ps.take("ssl.keystore.password").value
		keyPassword := ps.take("ssl.key.password").value
		both, err = keyPEM(store, password, cmp.Or(keyPassword, password))
		if err != nil {
			return nil, location.refuse("cannot open the store; check ssl.keystore.password and ssl.key.password: %v", err)
		}
		given = location
	} else if key.value == "" {
		return nil, nil
	}
	pair, err := tls.X509KeyPair(both, both)
	if err != nil {
		return nil, given.refuse("it needs a certificate and its key, which in PEM form must not be encrypted: %v", err)
	}
	return []tls.Certificate{pair}, nil
}

func keyPEM(store []byte, password, keyPassword string) (both []byte, err error) {
	if isPEM(store) {
		return store, nil
	}
	if bytes.HasPrefix(store, jksMagic) {
		return jksKeyPEM(store, password, keyPassword)
	}
	key, leaf, chain, err := pkcs12.DecodeChain(store, password)
	if err != nil {
		return nil, err
	}
	for _, certificate := range append([]*x509.Certificate{leaf}, chain...) {
		both = appendPEM(both, "CERTIFICATE", certificate.Raw)
	}
	der, err := x509.MarshalPKCS8PrivateKey(key)
	return appendPEM(both, "PRIVATE KEY", der), err
}

func jksKeyPEM(store []byte, password, keyPassword string) (both []byte, err error) {
	jks := keystore.New(keystore.WithOrderedAliases())
	if err := jks.Load(bytes.NewReader(store), []byte(password)); err != nil {
		return nil, err
	}
	for _, alias := range jks.Aliases() {
		if jks.IsPrivateKeyEntry(alias) {
			entry, err := jks.GetPrivateKeyEntry(alias, []byte(keyPassword))
			for _, certificate := range entry.CertificateChain {
				both = appendPEM(both, "CERTIFICATE", certificate.Content)
			}
			return appendPEM(both, "PRIVATE KEY", entry.PrivateKey), err
		}
	}
	return nil, errors.New("it holds no key")
}

// takeLeastVersion returns the oldest TLS that Java's keys allow. topicfs has none older than 1.2.
func (ps properties) takeLeastVersion() (uint16, error) {
	ps.take("ssl.protocol") // It limits only the newest version, so ignoring it weakens nothing.
	switch enabled := ps.take("ssl.enabled.protocols"); {
	case enabled.value == "" || strings.Contains(enabled.value, "TLSv1.2"):
		return tls.VersionTLS12, nil
	case strings.Contains(enabled.value, "TLSv1.3"):
		return tls.VersionTLS13, nil
	default:
		return 0, enabled.refuse("it must allow TLSv1.2 or TLSv1.3")
	}
}
