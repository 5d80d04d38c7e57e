//! What the lock's holder and its supervisor tell each other, one message a packet.

use std::io::{self, IoSlice, IoSliceMut};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, OwnedFd};
use std::time::Instant;

use fencelock::{MAX_NAME, Token};
use rustix::event::{PollFd, PollFlags, poll};
use rustix::io::Errno;
use rustix::net::{
    self, AddressFamily, RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer,
    SendAncillaryMessage, SendFlags, SocketFlags, SocketType,
};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tokio::net::UnixStream;

use super::schedule::Schedule;
use super::signals::Caught;

/// Room for a name in which every byte is escaped.
const LONGEST: usize = 8 * MAX_NAME;
const ONE_FD: usize = rustix::cmsg_space!(ScmRights(1));

/// To the supervisor. The end of the link is an order too: stop the work.
#[derive(Serialize, Deserialize)]
pub(super) enum Order {
    Start { name: String, token: Token, schedule: Schedule, spare_orphans: bool },
    Reschedule(Schedule),
    PassOn(Caught),
}

/// From the supervisor. After any but `Lingering`, no work is left.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(super) enum Report {
    NotStarted(String),
    /// The command has ended, and processes that it started have not.
    Lingering,
    Exited(u8),
    Signalled(i32),
    /// Its time was up.
    Stopped,
}

pub(super) struct Link(UnixStream);

impl Link {
    /// A link, and its other end, to be the supervisor's standard input.
    ///
    /// Safe code can hand a child no other descriptor, so the real input travels over the link.
    pub(super) fn offer() -> io::Result<(Self, OwnedFd)> {
        let (ours, theirs) = net::socketpair(
            AddressFamily::UNIX,
            SocketType::SEQPACKET,
            SocketFlags::CLOEXEC,
            None,
        )?;
        let (stdin, mut space) = (io::stdin(), [MaybeUninit::uninit(); ONE_FD]);
        let fds = [stdin.as_fd()];
        let mut control = SendAncillaryBuffer::new(&mut space);
        control.push(SendAncillaryMessage::ScmRights(&fds));
        net::sendmsg(&ours, &[IoSlice::new(b"\0")], &mut control, SendFlags::empty())?;
        Ok((Self::new(ours)?, theirs))
    }

    /// The supervisor's end of the link, and the command's standard input.
    pub(super) fn accept() -> io::Result<(Self, OwnedFd)> {
        let socket = io::stdin().as_fd().try_clone_to_owned()?;
        let (mut byte, mut space) = ([0], [MaybeUninit::uninit(); ONE_FD]);
        let mut control = RecvAncillaryBuffer::new(&mut space);
        let data = &mut [IoSliceMut::new(&mut byte)];
        net::recvmsg(&socket, data, &mut control, RecvFlags::CMSG_CLOEXEC)?;
        let stdin = control.drain().find_map(|message| match message {
            RecvAncillaryMessage::ScmRights(mut fds) => fds.next(),
            _ => None,
        });
        Ok((Self::new(socket)?, stdin.ok_or(io::ErrorKind::InvalidData)?))
    }

    fn new(socket: OwnedFd) -> io::Result<Self> {
        rustix::io::ioctl_fionbio(&socket, true)?;
        UnixStream::from_std(socket.into()).map(Self)
    }

    /// Never blocks. It fails only if the other side is gone or frozen, which each side allows for.
    pub(super) fn send(&self, message: &impl Serialize) {
        let packet = serde_json::to_vec(message).unwrap_or_default();
        let _ = net::send(&self.0, &packet, SendFlags::NOSIGNAL);
    }

    /// The next message, or `None` once the other side is gone. It is safe to cancel.
    pub(super) async fn receive<T: DeserializeOwned>(&self) -> Option<T> {
        let reading = self.0.async_io(tokio::io::Interest::READABLE, || self.try_receive());
        reading.await.ok()?
    }

    /// Like `receive`, for code that cannot await. It also gives `None` at the deadline.
    pub(super) fn receive_by<T: DeserializeOwned>(&self, deadline: Instant) -> Option<T> {
        loop {
            if let Ok(message) = self.try_receive() {
                return message;
            }
            let left = deadline.checked_duration_since(Instant::now())?.try_into().ok()?;
            let _ = poll(&mut [PollFd::new(&self.0, PollFlags::IN)], Some(&left));
        }
    }

    /// Its only error is that no message has come yet.
    fn try_receive<T: DeserializeOwned>(&self) -> io::Result<Option<T>> {
        let mut packet = [0; LONGEST];
        loop {
            match rustix::io::read(&self.0, &mut packet) {
                // A side that leaves messages unread causes a reset, ahead of its own last words.
                Err(Errno::CONNRESET | Errno::INTR) => {}
                Err(Errno::AGAIN) => return Err(Errno::AGAIN.into()),
                read => {
                    let packet = read.ok().and_then(|length| packet.get(..length));
                    return Ok(packet.and_then(|packet| serde_json::from_slice(packet).ok()));
                }
            }
        }
    }
}
