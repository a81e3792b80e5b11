import java.net.URI;
import java.net.URLConnection;

/** Prints the runtime's folder, then the body of a URL that is asked for with $TOKEN. */
public class Fetch {
    public static void main(String[] args) throws Exception {
        URLConnection connection = URI.create(args[0]).toURL().openConnection();
        connection.setRequestProperty("Authorization", "Bearer ".concat(System.getenv("TOKEN")));
        System.out.println(System.getProperty("java.home"));
        connection.getInputStream().transferTo(System.out);
        System.out.flush();
    }
}
