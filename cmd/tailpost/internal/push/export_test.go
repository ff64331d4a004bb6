package push

import (
	"crypto/tls"
	"crypto/x509"
	"net/http"
)

// Trust has the endpoint accept a test server's certificate.
func (e *Endpoint) Trust(certificate *x509.Certificate) {
	roots := x509.NewCertPool()
	roots.AddCert(certificate)
	for _, client := range []*http.Client{e.pooled, e.fresh} {
		transport, _ := client.Transport.(*http.Transport)
		transport.TLSClientConfig = &tls.Config{RootCAs: roots}
	}
}
