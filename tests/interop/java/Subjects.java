import java.io.FileInputStream;
import java.nio.charset.StandardCharsets;
import java.security.cert.CertificateFactory;
import java.security.cert.X509Certificate;
import java.util.HexFormat;

/** Prints each certificate's subject as Kafka names its principal, in hexadecimal UTF-8. */
public class Subjects {
    public static void main(String[] files) throws Exception {
        var factory = CertificateFactory.getInstance("X.509");
        for (String file : files) {
            try (var input = new FileInputStream(file)) {
                var certificate = (X509Certificate) factory.generateCertificate(input);
                String name = certificate.getSubjectX500Principal().getName();
                System.out.println(HexFormat.of().formatHex(name.getBytes(StandardCharsets.UTF_8)));
            }
        }
    }
}
