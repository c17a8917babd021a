//! HTTPS.

use http::Version;
use steadfast_testkit::*;

use crate::process::{Folder, outbound};

#[tokio::test]
async fn a_private_ca_is_trusted_and_the_version_is_negotiated() {
    let (authority, folder) = (Authority::default(), Folder::new());
    folder.write("ca.pem", format!("\u{feff}{}", authority.pem().replace('\n', "\r\n")));
    for (protocol, version) in [("h2", Version::HTTP_2), ("http/1.1", Version::HTTP_11)] {
        let server = Port::with_tls(authority.server(protocol, None)).serve(|_| Reply::status(200));
        let steadfast = folder.serve(&outbound("api", &server.url, "tls = { ca = 'ca.pem' }")).await;
        assert_eq!((get(&steadfast.url).await.status, server.seen()[0].version), (200, version));
    }
}

#[tokio::test]
async fn the_systems_roots_are_the_default_and_an_untrusted_certificate_is_not_retried() {
    let (authority, folder) = (Authority::default(), Folder::new());
    let server = Port::with_tls(authority.server("h2", None)).serve(|_| Reply::status(200));
    let refused = "steadfast; error=tls_certificate_error; attempts=1; stop=permanent";
    for (roots, status, explanation) in [(authority.pem(), 200, ""), (Authority::default().pem(), 502, refused)] {
        folder.write("roots.pem", roots);
        let mut command = folder.command(&["proxy", &server.url, "--listen", "127.0.0.1:0"]);
        command.env("SSL_CERT_FILE", "roots.pem");
        let answer = get(&folder.start(command).await.url).await;
        assert_eq!((answer.status, &*answer.header("proxy-status")), (status, explanation));
    }
}

#[tokio::test]
async fn a_rotated_client_certificate_is_picked_up_and_a_half_rotated_one_is_not() {
    let (authority, folder) = (Authority::default(), Folder::new());
    let server = Port::with_tls(authority.server("http/1.1", Some(&authority))).serve(|_| Reply::status(200));
    let ((stranger, strangers_key), (cert, key)) = (Authority::default().issue(), authority.issue());
    folder.write("ca.pem", authority.pem());
    folder.write("me.pem", stranger);
    folder.write("me.key", strangers_key);
    let steadfast =
        folder.serve(&outbound("api", &server.url, "tls = { ca = 'ca.pem', cert = 'me.pem', key = 'me.key' }")).await;
    assert_eq!(get(&steadfast.url).await.status, 502);
    folder.write("me.pem", cert);
    steadfast.logs("keeping the earlier TLS files").await;
    folder.write("me.key", key);
    until("the new certificate is used", async || get(&steadfast.url).await.status == 200).await;
}
