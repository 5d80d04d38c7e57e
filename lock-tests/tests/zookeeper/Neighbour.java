import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.io.PrintStream;
import java.net.InetAddress;
import java.net.ServerSocket;
import java.net.Socket;
import java.util.concurrent.TimeUnit;
import org.apache.curator.framework.CuratorFramework;
import org.apache.curator.framework.CuratorFrameworkFactory;
import org.apache.curator.framework.recipes.locks.InterProcessMutex;
import org.apache.curator.retry.RetryNTimes;

/** Works one Curator mutex as a test tells it to. Arguments: its port, ZooKeeper's address, the path. */
public class Neighbour {
    public static void main(String[] args) throws Exception {
        CuratorFramework curator = CuratorFrameworkFactory.newClient(args[1], new RetryNTimes(10, 100));
        curator.start();
        curator.blockUntilConnected();
        InterProcessMutex mutex = new InterProcessMutex(curator, args[2]);
        ServerSocket listener = new ServerSocket(Integer.parseInt(args[0]), 8, InetAddress.getLoopbackAddress());
        while (true) {
            try (Socket socket = listener.accept()) {
                socket.setTcpNoDelay(true);
                BufferedReader orders = new BufferedReader(new InputStreamReader(socket.getInputStream()));
                PrintStream answers = new PrintStream(socket.getOutputStream());
                for (String order; (order = orders.readLine()) != null; ) {
                    answers.print(obey(mutex, order) + "\n");
                }
            }
        }
    }

    static boolean obey(InterProcessMutex mutex, String order) throws Exception {
        switch (order) {
            case "try" -> mutex.acquire(0, TimeUnit.SECONDS);
            case "acquire" -> mutex.acquire();
            case "release" -> mutex.release();
            default -> throw new IllegalArgumentException(order);
        }
        return mutex.isOwnedByCurrentThread();
    }
}
