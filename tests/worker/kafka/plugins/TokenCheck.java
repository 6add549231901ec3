import java.nio.charset.StandardCharsets;
import java.util.Base64;
import java.util.List;
import java.util.Map;
import java.util.Set;
import javax.security.auth.callback.Callback;
import javax.security.auth.login.AppConfigurationEntry;
import org.apache.kafka.common.security.auth.AuthenticateCallbackHandler;
import org.apache.kafka.common.security.oauthbearer.OAuthBearerToken;
import org.apache.kafka.common.security.oauthbearer.OAuthBearerValidatorCallback;

/**
 * Accepts an OAUTHBEARER token whose text has the word WELCOME: in the claims of a JWT, or in the
 * signed URL that is MSK's token. It checks no signature.
 */
public class TokenCheck implements AuthenticateCallbackHandler {
    private record Token(
            String value, Set<String> scope, long lifetimeMs, String principalName, Long startTimeMs)
            implements OAuthBearerToken {}

    @Override
    public void configure(Map<String, ?> config, String name, List<AppConfigurationEntry> jaas) {}

    @Override
    public void handle(Callback[] callbacks) {
        for (Callback callback : callbacks) {
            if (callback instanceof OAuthBearerValidatorCallback check) {
                String[] parts = check.tokenValue().split("\\.");
                byte[] text = Base64.getUrlDecoder().decode(parts[parts.length / 2]);
                if (new String(text, StandardCharsets.UTF_8).contains("WELCOME")) {
                    long expiry = System.currentTimeMillis() + 3_600_000;
                    check.token(new Token(check.tokenValue(), Set.of(), expiry, "shoal", 0L));
                } else {
                    check.error("invalid_token", null, null);
                }
            }
        }
    }

    @Override
    public void close() {}
}
