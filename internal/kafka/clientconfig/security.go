package clientconfig

import (
	"crypto/tls"
	"crypto/x509"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/sasl"
	"github.com/twmb/franz-go/pkg/sasl/plain"
	"github.com/twmb/franz-go/pkg/sasl/scram"
)

// takeSecurity takes the keys that security.protocol uses, and returns the client's options. It leaves the
// other security keys, which Parse then refuses.
func (ps properties) takeSecurity() (opts []kgo.Opt, err error) {
	given := ps.take("security.protocol")
	protocol, err := given.choice("plaintext", "ssl", "sasl_plaintext", "sasl_ssl")
	if err != nil {
		return nil, err
	}
	if strings.HasSuffix(protocol, "ssl") {
		config, err := ps.takeTLS()
		if err != nil {
			return nil, err
		}
		opts = append(opts, kgo.DialTLSConfig(config))
	} else if check := ps["ssl.endpoint.identification.algorithm"]; check.value == "" { // An empty value only turns a check off, which is harmless without TLS.
		ps.take(check.key)
	}
	if strings.HasPrefix(protocol, "sasl") {
		mechanism, err := ps.takeSASL(given)
		if err != nil {
			return nil, err
		}
		opts = append(opts, kgo.SASL(mechanism))
	}
	return opts, nil
}

func (ps properties) takeSASL(protocol property) (sasl.Mechanism, error) {
	given := ps.take("sasl.mechanism")
	user := ps.take("sasl.username").value
	password := ps.take("sasl.password").value
	mechanism, err := given.choice("PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512")
	if err == nil && user == "" && password == "" && ps["sasl.jaas.config"].isSet() {
		user, password, err = jaasAccount(ps.take("sasl.jaas.config"))
	}
	switch {
	case err != nil:
		return nil, err
	case !given.isSet() || user == "" || password == "":
		return nil, protocol.refuse("SASL needs sasl.mechanism, and sasl.username and sasl.password or else sasl.jaas.config with both")
	case mechanism == "PLAIN":
		return plain.Auth{User: user, Pass: password}.AsMechanism(), nil
	case mechanism == "SCRAM-SHA-256":
		return scram.Auth{User: user, Pass: password}.AsSha256Mechanism(), nil
	}
	return scram.Auth{User: user, Pass: password}.AsSha512Mechanism(), nil
}

func (ps properties) takeTLS() (*tls.Config, error) {
	roots, rootsErr := readRoots(ps.take("ssl.ca.location"))
	own, ownErr := readCertificate(ps.take("ssl.certificate.location"), ps.take("ssl.key.location"))
	if roots == nil && rootsErr == nil {
		roots, rootsErr = ps.takeTrustStore()
	}
	if own == nil && ownErr == nil {
		own, ownErr = ps.takeKeyStore()
	}
	least, leastErr := ps.takeLeastVersion()
	verify, verifyErr := ps.take("enable.ssl.certificate.verification").choice("true", "t", "1", "false", "f", "0")
	identify, identifyErr := ps.take("ssl.endpoint.identification.algorithm").choice("https", "none", "")
	config := &tls.Config{RootCAs: roots, Certificates: own, MinVersion: least}
	if verify == "false" || verify == "f" || verify == "0" {
		config.InsecureSkipVerify = true
	} else if identify != "https" { // librdkafka turns the check of names off with "none", and Java with an empty value.
		// crypto/tls cannot skip only the host name, so skip all its checks and verify the chain here.
		config.InsecureSkipVerify = true
		config.VerifyConnection = func(state tls.ConnectionState) error { return verifyChain(state.PeerCertificates, roots) }
	}
	return config, errors.Join(rootsErr, ownErr, leastErr, verifyErr, identifyErr)
}

func verifyChain(chain []*x509.Certificate, roots *x509.CertPool) error {
	opts := x509.VerifyOptions{Roots: roots, Intermediates: x509.NewCertPool()}
	for _, certificate := range chain[1:] {
		opts.Intermediates.AddCert(certificate)
	}
	if _, err := chain[0].Verify(opts); err != nil {
		return &tls.CertificateVerificationError{UnverifiedCertificates: chain, Err: err}
	}
	return nil
}

// readRoots reads CA certificates from a file or a directory. It returns nil to mean the system's own.
func readRoots(location property) (*x509.CertPool, error) {
	if location.value == "" || location.value == "probe" {
		return nil, nil
	}
	if _, known := location.files[location.value]; !known {
		entries, err := os.ReadDir(location.value)
		if err == nil {
			location.files[location.value] = nil
		}
		for _, entry := range entries {
			pem, _ := os.ReadFile(filepath.Join(location.value, entry.Name())) // An entry that cannot be read, such as a directory, is skipped.
			location.files[location.value] = append(append(location.files[location.value], pem...), '\n')
		}
	}
	roots := x509.NewCertPool()
	pem, err := location.readFile()
	if err != nil {
		return nil, err
	}
	if !roots.AppendCertsFromPEM(pem) {
		return nil, location.refuse("it holds no certificate in PEM form")
	}
	return roots, nil
}

func readCertificate(certificate, key property) ([]tls.Certificate, error) {
	switch {
	case !certificate.isSet() && !key.isSet():
		return nil, nil
	case !key.isSet():
		return nil, certificate.refuse("it needs ssl.key.location too")
	case !certificate.isSet():
		return nil, key.refuse("it needs ssl.certificate.location too")
	}
	certificatePEM, certificateErr := certificate.readFile()
	keyPEM, keyErr := key.readFile()
	if err := errors.Join(certificateErr, keyErr); err != nil {
		return nil, err
	}
	pair, err := tls.X509KeyPair(certificatePEM, keyPEM)
	if err != nil {
		return nil, key.refuse("it must be the certificate's key, in PEM form and not encrypted: %v", err)
	}
	return []tls.Certificate{pair}, nil
}

func (p property) readFile() ([]byte, error) {
	if content, known := p.files[p.value]; known {
		return content, nil
	}
	content, err := os.ReadFile(p.value)
	if failure, ok := errors.AsType[*fs.PathError](err); ok {
		return nil, p.refuse("cannot read the file: %v", failure.Err)
	}
	p.files[p.value] = content
	return content, err
}
