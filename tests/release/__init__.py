"""What release 0.1.0 offered to users and left on their disks, which every later version must still honour.

The files in data/ were written or accepted by commit 9ede5c9. When a test here fails, mend the product, and
never write those files again with newer code.
"""
