import java.io.File;
import java.net.InetAddress;
import java.net.InetSocketAddress;
import org.apache.zookeeper.ZooDefs;
import org.apache.zookeeper.server.DataTree;
import org.apache.zookeeper.server.ServerCnxnFactory;
import org.apache.zookeeper.server.ZooKeeperServer;

/** A server on which queues have had many claims. Arguments: its port, then pairs of name and next sequence number. */
public class WornServer {
    public static void main(String[] args) throws Exception {
        ZooKeeperServer server = new ZooKeeperServer(new File("/data"), new File("/data"), 2000);
        server.startdata();
        DataTree tree = server.getZKDatabase().getDataTree();
        tree.createNode("/locks", new byte[0], ZooDefs.Ids.OPEN_ACL_UNSAFE, 0, -1, 0, 0);
        for (int i = 1; i < args.length; i += 2) {
            String path = "/locks/" + args[i];
            tree.createNode(path, new byte[0], ZooDefs.Ids.OPEN_ACL_UNSAFE, 0, -1, 0, 0);
            tree.setCversionPzxid(path, Integer.parseInt(args[i + 1]), 0);
        }
        InetSocketAddress address = new InetSocketAddress(InetAddress.getLoopbackAddress(), Integer.parseInt(args[0]));
        ServerCnxnFactory connections = ServerCnxnFactory.createFactory(address, 0);
        connections.startup(server);
        connections.join();
    }
}
